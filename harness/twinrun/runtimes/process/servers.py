"""A server as a child of this process: its log, its end, and that it dies with twinrun."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from twinrun import redaction
from twinrun.errors import NodeFault
from twinrun.runtimes import jobs
from twinrun.runtimes.base import Event, Launch
from twinrun.runtimes.interrupts import uninterrupted
from twinrun.runtimes.logs import Log, Pipe

# Time for vLLM to release its shared memory, which outlives a killed process.
_GRACE_S = 15


@dataclass(frozen=True)
class Spot:
    """Where a server is to run and listen."""

    host: str
    port: int
    through: Sequence[str] = ()
    """The words that take a command there."""


@dataclass(frozen=True)
class Server:
    url: str
    api_key: str
    _process: subprocess.Popen[bytes]
    _output: Pipe
    _folder: Path

    def exit_code(self) -> int | None:
        code = self._process.poll()
        return code if code is None or code >= 0 else 128 - code

    def log(self) -> str:
        ended, log = self.exit_code() is not None, self._output.log
        self._output.drain()
        if ended and (log.is_cut or not shutil.disk_usage(log.path).free):
            raise NodeFault(f"The disk of {log.path} is full, so the log may lack why the server ended.")
        return log.read().decode(errors="replace")

    def events(self) -> list[Event]:
        return jobs.read_events((self._folder / jobs.EVENTS).read_bytes())

    def put(self, path: str, data: bytes) -> None:
        (self._folder / jobs.SITE / path).write_bytes(data)


@contextmanager
def server(
    launch: Launch, spot: Spot, command: Sequence[str], env: Mapping[str, str], folder: Path, api_key: str
) -> Iterator[Server]:
    """`folder` holds its job."""
    secrets = redaction.secrets_in({**launch.passed_on, **launch.env}, launch.args)
    output = Pipe(Log(launch.log, {api_key, *secrets}))
    with output.flowing(), ExitStack() as stack:
        with uninterrupted():
            process = subprocess.Popen(
                [*spot.through, *command],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output.inlet,
                stderr=output.inlet,
                start_new_session=True,
            )
            stack.callback(_stop, process)
            stack.enter_context(_watchdog(process.pid))
        yield Server(f"http://{spot.host}:{spot.port}", api_key, process, output, folder)


@contextmanager
def _watchdog(group: int) -> Iterator[None]:
    """Ends the server if twinrun is killed, which closes this pipe."""
    command = ["sh", "-c", f"read -r _ || kill -s KILL -- -{group}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def _stop(process: subprocess.Popen[bytes]) -> None:
    with uninterrupted():
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
