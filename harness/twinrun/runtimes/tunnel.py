"""A port on this machine's loopback that leads, over one stream, to the loopback of an arm."""

import asyncio
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any

from twinrun.errors import NodeFault
from twinrun.runtimes.inside.channels import Channels

_BACKLOG = 1024
_SILENT = "it does not answer"


class Tunnel(ABC):
    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.was_cut = False
        """Whether a request can have failed that the server never saw."""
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

    @abstractmethod
    async def _attach(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Run `jobs.relay_command` in the arm, and give its output past the greeting, and its input."""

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
        self._trouble = (began, _SILENT)
        try:
            reader, writer = await self._attach()
        except (NodeFault, OSError, EOFError) as error:
            self._trouble, self.was_cut = (began, str(error) or _SILENT), True
            return
        self._trouble, self._channels = None, Channels(reader, writer)
        self._spawn(self._receive(self._channels, writer))

    async def _receive(self, channels: Channels, writer: asyncio.StreamWriter) -> None:
        try:
            await channels.receive()
        finally:
            self._channels, self.was_cut = None, True
            writer.transport.abort()
