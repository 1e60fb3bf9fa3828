"""Arms as processes, on a machine whose users take turns with `flock FILE COMMAND`."""

import fcntl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from twinrun.errors import NodeFault
from twinrun.records.gpus import Gpu
from twinrun.records.targets import Hardware
from twinrun.records.values import Value
from twinrun.runtimes.base import Needs
from twinrun.runtimes.checks import Check
from twinrun.runtimes.gpus import choose_gpus, find_gpus
from twinrun.runtimes.process.runtime import ProcessRuntime
from twinrun.runtimes.provider import Provider, Say


class LockfileSettings(Value):
    file: Path = Path("/run/lock/gpus.lock")


class LockfileProvider(Provider[LockfileSettings]):
    Settings = LockfileSettings
    default_image = "installed"

    def open(self, run_id: str, owner: str, say: Say) -> "LockfileRuntime":
        return LockfileRuntime(self.settings.file, self.cache, say)

    def checks(self, say: Say) -> Iterator[Check]:
        with opened(self.settings.file):
            yield Check(name="lock", node=self.name, detail=f"{self.settings.file} can be opened.")


class LockfileRuntime(ProcessRuntime):
    name = "lockfile"

    def __init__(self, file: Path, cache: Path, say: Say) -> None:
        super().__init__(cache, say)
        self._file = file

    def offers_gpus(self) -> bool:
        return bool(find_gpus())

    @contextmanager
    def allocate(self, needs: Needs) -> Iterator["Turn"]:
        # The lock ends with the file, even if twinrun is killed, so there is nothing to sweep.
        with opened(self._file) as lock:
            yield Turn(lock, needs)


class Turn:
    def __init__(self, lock: IO[str], needs: Needs) -> None:
        self._lock, self._needs = lock, needs

    def waiting_for(self) -> str | None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return f"whoever holds {self._lock.name}"
        return None

    def granted(self) -> Sequence[Gpu]:
        needs = self._needs
        least = Hardware(compute_capability=needs.compute_capability, memory_gib=needs.memory_gib)
        return choose_gpus(find_gpus(), needs.gpus, least) if needs.gpus else []


def opened(file: Path) -> IO[str]:
    try:
        return file.open("a")
    except OSError as error:
        raise NodeFault(
            f"Cannot open {file}: {error.strerror}. Set `file` in [runtimes.lockfile]."
        ) from error
