"""A tunnel through a node's engine."""

import asyncio
import struct
from collections.abc import Sequence
from contextlib import suppress

from twinrun.errors import NodeFault
from twinrun.runtimes.docker.engines import ANSWER_TIMEOUT_S, NodeApi, engine_faults
from twinrun.runtimes.inside.channels import GREETING
from twinrun.runtimes.tunnel import Tunnel

# The engine wraps a command's output: which stream it is, and a length.
_FRAME = struct.Struct(">BxxxI")
_STDOUT = 1


class Relay(Tunnel):
    def __init__(self, api: NodeApi, container: str, command: Sequence[str]) -> None:
        self._api, self._container, self._command = api, container, list(command)
        super().__init__()

    async def _attach(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        execution = await asyncio.to_thread(self._create)
        async with asyncio.timeout(ANSWER_TIMEOUT_S):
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
        self._spawn(_unwrap(reader, output))
        return output, writer

    def _create(self) -> str:
        with engine_faults("run a command in the container"):
            return str(self._api.exec_create(self._container, self._command, stdin=True)["Id"])


async def _unwrap(reader: asyncio.StreamReader, output: asyncio.StreamReader) -> None:
    try:
        with suppress(EOFError, OSError):
            while True:
                stream, data = await _frame(reader)
                if stream == _STDOUT:
                    output.feed_data(data)
    finally:
        output.feed_eof()


async def _frame(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    stream, length = _FRAME.unpack(await reader.readexactly(_FRAME.size))
    return stream, await reader.readexactly(length)
