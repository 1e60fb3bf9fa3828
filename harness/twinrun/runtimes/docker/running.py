"""An arm's container while it runs: its address, its log and its end."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from docker.errors import NotFound
from docker.models.containers import Container

from twinrun import redaction
from twinrun.errors import NodeFault
from twinrun.runtimes import jobs
from twinrun.runtimes.base import Event
from twinrun.runtimes.docker import containers
from twinrun.runtimes.docker.engines import engine_faults
from twinrun.runtimes.docker.nodes import Node
from twinrun.runtimes.docker.relay import Relay
from twinrun.runtimes.logs import Log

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
        self._node, self._container, self._relay = node, container, relay
        container.reload()
        self.url = relay.url if relay else _address(node, container)
        env = dict(pair.partition("=")[::2] for pair in container.attrs.get("Config", {}).get("Env") or [])
        self._log = Log(log, {api_key, *redaction.secrets_in(env)})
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
        if self._log.is_cut:
            return self._from_the_engine()
        if self._node.url and not self._copier.is_alive():
            self._catch_up()
        return self._log.read().decode(errors="replace")

    def events(self) -> list[Event]:
        with engine_faults("read from a container"):
            return containers.events_of(self._container)

    def put(self, path: str, data: bytes) -> None:
        with engine_faults("write to a container"):
            containers.add_to_job(self._container, {f"{jobs.SITE}/{path}": data})

    def stop(self) -> None:
        # It may have ended by itself. If the engine is at fault, removing the container says so.
        with suppress(NodeFault), engine_faults("stop a container"):
            self._container.kill()
        self._copier.join(_LOG_FLUSH_S)
        self._log.close()

    def _copy(self, stream: Iterator[bytes]) -> None:
        with suppress(NodeFault), engine_faults("pass on a log"):
            for chunk in stream:
                self._log.add(chunk)

    def _from_the_engine(self) -> str:
        """A full disk may cost the stored log, but a failure is never judged by half of it."""
        with engine_faults("pass on a log"):
            whole: bytes = self._container.logs()
        self._log.replace(whole)
        return self._log.hidden(whole).decode(errors="replace")

    def _catch_up(self) -> None:
        """A stream that the network cut ends just as a whole one does, and a crash is named last."""
        with engine_faults("pass on a log"), suppress(NotFound):
            whole = self._container.logs()
            if not self._log.read().endswith(self._log.hidden(whole)):
                self._log.replace(whole)


def _address(node: Node, container: Container) -> str:
    """A container that has already ended has none."""
    if node.network:
        joined = container.attrs["NetworkSettings"]["Networks"].get(node.network, {})
        return f"http://{joined['IPAddress']}:{PORT}" if joined.get("IPAddress") else "http://127.0.0.1:0"
    published = container.ports.get(f"{PORT}/tcp") or [{"HostPort": "0"}]
    return f"http://127.0.0.1:{published[0]['HostPort']}"
