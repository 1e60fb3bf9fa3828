"""An arm's container while it runs: its address, its log and its end."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from docker.errors import NotFound
from docker.models.containers import Container

from twinrun.errors import NodeFault
from twinrun.nodes import Node
from twinrun.runtimes import containers
from twinrun.runtimes.base import Event
from twinrun.runtimes.engines import engine_faults
from twinrun.runtimes.relay import Relay

PORT = 8000

_KILLED = 137
_LOG_FLUSH_S = 30
# A dying server takes the relay with it some seconds before the engine admits that it has ended.
_RELAY_PATIENCE_S = 30


class RunningContainer:
    def __init__(
        self, node: Node, container: Container, relay: Relay | None, log: Path, api_key: str
    ) -> None:
        self.api_key = api_key
        self._node, self._container, self._relay, self._log = node, container, relay, log
        container.reload()
        self.url = relay.url if relay else _address(node, container)
        log.touch()
        self._log_is_cut = False
        stream = container.logs(stream=True, follow=True)
        self._copier = threading.Thread(target=self._copy, args=[stream], daemon=True)
        self._copier.start()

    def exit_code(self) -> int | None:
        with engine_faults("report on a container"):
            try:
                self._container.reload()
            except NotFound:
                return _KILLED
        state = self._container.attrs["State"]
        if not state["Running"]:
            return _KILLED if state["OOMKilled"] else int(state["ExitCode"])
        # Otherwise a sound server would be blamed for never becoming ready.
        if self._relay and (fault := self._relay.fault(_RELAY_PATIENCE_S)):
            raise NodeFault(f"The server on {self._node.label} runs, but cannot be reached: {fault}")
        return None

    def log(self) -> str:
        if self.exit_code() is not None:
            self._copier.join(_LOG_FLUSH_S)
        if self._log_is_cut:
            return self._from_the_engine()
        if self._node.url and not self._copier.is_alive():
            self._catch_up()
        return self._log.read_text(errors="replace")

    def events(self) -> list[Event]:
        with engine_faults("read from a container"):
            return containers.events_of(self._container)

    def stop(self) -> None:
        # It may have ended by itself. If the engine is at fault, removing the container says so.
        with suppress(NodeFault), engine_faults("stop a container"):
            self._container.kill()
        self._copier.join(_LOG_FLUSH_S)

    def _copy(self, stream: Iterator[bytes]) -> None:
        with self._log.open("ab", buffering=0) as file, suppress(NodeFault), engine_faults("pass on a log"):
            for chunk in stream:
                try:
                    self._log_is_cut = self._log_is_cut or file.write(chunk) != len(chunk)
                except OSError:
                    self._log_is_cut = True

    def _from_the_engine(self) -> str:
        """A full disk may cost the stored log, but a failure is never judged by half of it."""
        with engine_faults("pass on a log"):
            whole: bytes = self._container.logs()
        with suppress(OSError), self._log.open("r+b") as file:
            file.write(whole)
        return whole.decode(errors="replace")

    def _catch_up(self) -> None:
        """A stream that the network cut ends just as a whole one does, and a crash is named last."""
        with engine_faults("pass on a log"), suppress(NotFound):
            whole = self._container.logs()
            if not self._log.read_bytes().endswith(whole):
                self._log.write_bytes(whole)


def _address(node: Node, container: Container) -> str:
    """A container that has already ended has none."""
    if node.network:
        joined = container.attrs["NetworkSettings"]["Networks"].get(node.network, {})
        return f"http://{joined['IPAddress']}:{PORT}" if joined.get("IPAddress") else "http://127.0.0.1:0"
    published = container.ports.get(f"{PORT}/tcp") or [{"HostPort": "0"}]
    return f"http://127.0.0.1:{published[0]['HostPort']}"
