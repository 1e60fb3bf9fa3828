"""Many TCP connections over one stream. Both ends run this; as a script, it is the end inside an arm."""

from __future__ import annotations

import asyncio
import struct
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

GREETING = b"twinrun-relay\n"

# A channel's number and a length. An empty frame opens a channel, and the next one closes it.
_HEADER = struct.Struct(">II")
_CHUNK_BYTES = 65536


class Channels:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._inboxes: dict[int, asyncio.Queue[bytes]] = {}
        self._newest = 0
        self._sending = asyncio.Lock()

    async def receive(self, opened: Callable[[int], None] | None = None) -> None:
        """Until the stream ends, which ends every channel."""
        try:
            with suppress(asyncio.IncompleteReadError, OSError):
                while True:
                    number, length = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
                    data = await self._reader.readexactly(length)
                    if opened and number > self._newest:
                        opened(self._add())
                    elif number in self._inboxes:
                        self._inboxes[number].put_nowait(data)
        finally:
            for inbox in self._inboxes.values():
                inbox.put_nowait(b"")

    def open(self) -> int:
        number = self._add()
        self._writer.write(_HEADER.pack(number, 0))
        return number

    async def carry(
        self, number: int, connection: Awaitable[tuple[asyncio.StreamReader, asyncio.StreamWriter]]
    ) -> None:
        """Until either side closes. A client that hangs up thereby cancels its request."""
        with suppress(OSError):
            reader, writer = await connection
            sending = asyncio.ensure_future(self._pass_on(number, reader))
            try:
                while data := await self._inboxes[number].get():
                    writer.write(data)
                    await writer.drain()
            finally:
                sending.cancel()
                writer.close()
        del self._inboxes[number]
        with suppress(OSError):
            await self._send(number, b"")

    def _add(self) -> int:
        self._newest += 1
        self._inboxes[self._newest] = asyncio.Queue()
        return self._newest

    async def _pass_on(self, number: int, reader: asyncio.StreamReader) -> None:
        inbox = self._inboxes[number]
        with suppress(OSError):
            while data := await reader.read(_CHUNK_BYTES):
                await self._send(number, data)
        inbox.put_nowait(b"")

    async def _send(self, number: int, data: bytes) -> None:
        async with self._sending:
            if not self._writer.is_closing():
                self._writer.write(_HEADER.pack(number, len(data)) + data)
                await self._writer.drain()


async def _serve(port: int) -> None:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), sys.stdout
    )
    writer = asyncio.StreamWriter(transport, protocol, None, loop)
    writer.write(GREETING)
    channels, tasks = Channels(reader, writer), set()

    def opened(number: int) -> None:
        task = loop.create_task(channels.carry(number, asyncio.open_connection("127.0.0.1", port)))
        tasks.add(task)
        task.add_done_callback(tasks.discard)

    await channels.receive(opened)


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
