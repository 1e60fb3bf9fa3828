"""A port on this machine's loopback that leads, through the engine, to the loopback of a container."""

import asyncio
import socket
import struct
import threading
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any

from twinrun.errors import NodeFault
from twinrun.runtimes.docker.engines import ANSWER_TIMEOUT_S, NodeApi, engine_faults
from twinrun.runtimes.inside.channels import GREETING, Channels

# The engine wraps a command's output: which stream it is, and a length.
_FRAME = struct.Struct(">BxxxI")
_STDOUT = 1
_BACKLOG = 1024


class Relay:
    def __init__(self, api: NodeApi, container: str, command: Sequence[str]) -> None:
        self._api, self._container, self._command = api, container, list(command)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._trouble: tuple[float, str] | None = None
        self._channels: Channels | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._starting, self._stopped = asyncio.Lock(), asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def fault(self, for_at_least_s: float) -> str | None:
        """Why no connection has got through for so long."""
        trouble = self._trouble
        return trouble[1] if trouble and time.monotonic() - trouble[0] >= for_at_least_s else None

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stopped.set)
        self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        server = await asyncio.start_server(
            lambda reader, writer: self._spawn(self._carry(reader, writer)),
            sock=self._listener,
            backlog=_BACKLOG,
        )
        await self._stopped.wait()
        server.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with self._starting:
                # Those who waited behind a start that failed have often given up.
                if self._channels is None and not reader.at_eof():
                    await self._start()
            if channels := self._channels:
                await channels.carry(channels.open(), asyncio.sleep(0, (reader, writer)))
        finally:
            writer.close()

    async def _start(self) -> None:
        """Also after a stream was cut, so that a short outage costs a retry and not the run."""
        began = self._trouble[0] if self._trouble else time.monotonic()
        self._trouble = (began, "the engine does not answer")
        try:
            execution = await asyncio.to_thread(self._create)
            async with asyncio.timeout(ANSWER_TIMEOUT_S):
                await self._attach(execution)
            self._trouble = None
        except (NodeFault, OSError, EOFError) as error:
            self._trouble = (began, str(error) or "the engine does not answer")

    def _create(self) -> str:
        with engine_faults("run a command in the container"):
            return str(self._api.exec_create(self._container, self._command, stdin=True)["Id"])

    async def _attach(self, execution: str) -> None:
        reader, writer = await self._api.dial()
        try:
            writer.write(
                f"POST /v{self._api.api_version}/exec/{execution}/start HTTP/1.1\r\nHost: docker\r\n"
                "Connection: Upgrade\r\nUpgrade: tcp\r\nContent-Type: application/json\r\n"
                "Content-Length: 2\r\n\r\n{}".encode()
            )
            status = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")[0]
            said = (await _frame(reader))[1] if b" 101 " in status else status
            if said != GREETING:
                raise NodeFault(said.decode(errors="replace").strip()[:300])
        except BaseException:
            writer.transport.abort()
            raise
        output = asyncio.StreamReader()
        self._channels = Channels(output, writer)
        self._spawn(self._channels.receive())
        self._spawn(self._unwrap(reader, writer, output))

    async def _unwrap(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, output: asyncio.StreamReader
    ) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    stream, data = await _frame(reader)
                    if stream == _STDOUT:
                        output.feed_data(data)
        finally:
            self._channels = None
            output.feed_eof()
            writer.transport.abort()


async def _frame(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    stream, length = _FRAME.unpack(await reader.readexactly(_FRAME.size))
    return stream, await reader.readexactly(length)
