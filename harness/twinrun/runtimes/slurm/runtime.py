"""Arms as steps of a job, from an image or a virtual environment on the cluster's shared disk."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from twinrun.runtimes.base import Build, Event, Files, Launch, Needs, Running, Scheduled
from twinrun.runtimes.gpus import showing
from twinrun.runtimes.holds import Allocating
from twinrun.runtimes.process import runtime as process
from twinrun.runtimes.process.runtime import ProcessRuntime
from twinrun.runtimes.process.servers import Server
from twinrun.runtimes.provider import Say
from twinrun.runtimes.slurm import apptainer, requests
from twinrun.runtimes.slurm.batch import Job
from twinrun.runtimes.slurm.settings import SlurmSettings

_RECHECK_S = 30
# It would pass for the arm's last words.
_EXITED = re.compile(r"^srun: error: .*: task 0: Exited with exit code \d+\n", re.MULTILINE)


class SlurmRuntime(Allocating[Job]):
    name = "slurm"

    def __init__(self, settings: SlurmSettings, run_id: str, owner: str, cache: Path, say: Say) -> None:
        self._settings, self._run_id, self._owner, self._cache = settings, run_id, owner, cache
        self._installed, self._apptainer = ProcessRuntime(cache, say), apptainer.Apptainer(cache, say)
        self.disk = self._installed.disk

    def close(self) -> None:
        self._installed.close()

    def offers_gpus(self) -> bool:
        return any(nodes.gpus for nodes in requests.nodes_of(self._settings))

    def stock(self, image: str, paths: Sequence[str], distributions: Sequence[str]) -> Build:
        return (self._installed if is_installed(image) else self._apptainer).stock(
            image, paths, distributions
        )

    def patched(self, stock: Build, files: Files) -> Build:
        return self._keeper_of(stock).patched(stock, files)

    def allocate(self, needs: Needs) -> AbstractContextManager[Scheduled]:
        def submit(build: Build, last: Job | None) -> Job:
            return Job(self._settings, needs.gpus, self._run_id, self._owner, self._cache)

        return self._allocated(needs, submit)

    def start(self, launch: Launch) -> AbstractContextManager[Running]:
        return self._start(launch, self._begin)

    @contextmanager
    def _begin(self, job: Job, launch: Launch) -> Iterator[Running]:
        # Slurm sets these anew for a step, to all of the job's GPUs.
        spot = job.spot([f"{name}={value}" for name, value in showing(launch.gpus).items()])
        with self._keeper_of(launch.build).start_at(spot, launch) as server:
            yield _Step(server, job)

    def _keeper_of(self, build: Build) -> ProcessRuntime | apptainer.Apptainer:
        return self._apptainer if build in self._apptainer.images else self._installed


class _Step:
    """A server that ends or falls silent is believed only while its job is seen to live."""

    def __init__(self, server: Server, job: Job) -> None:
        self._server, self._job, self.url, self.api_key = server, job, server.url, server.api_key
        self._checked_at, self._believed = time.monotonic(), False

    def exit_code(self) -> int | None:
        if (code := self._server.exit_code()) is not None and not self._believed:
            self._job.require_life()
            self._believed = True
        elif code is None and time.monotonic() - self._checked_at > _RECHECK_S:
            self._checked_at = time.monotonic()
            self._job.waiting_for()
        return code

    def log(self) -> str:
        if not self._believed:
            self._job.require_life()
        return _EXITED.sub("", self._server.log())

    def events(self) -> list[Event]:
        return self._server.events()


def is_installed(image: str) -> bool:
    return not image.endswith(apptainer.SUFFIX) and process.is_installed(image)
