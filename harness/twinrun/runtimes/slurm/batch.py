"""One job, which holds a target's GPUs and only waits. Each start is a step in it."""

import getpass
import random
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from twinrun.errors import NodeFault, NodeUnfit
from twinrun.records.gpus import Gpu
from twinrun.runtimes import gpus
from twinrun.runtimes.base import Build
from twinrun.runtimes.holds import Pulse
from twinrun.runtimes.process import scratch
from twinrun.runtimes.process.servers import Spot
from twinrun.runtimes.provider import Started
from twinrun.runtimes.slurm import commands, requests
from twinrun.runtimes.slurm.settings import SlurmSettings

_PREFIX = "twinrun-"
# It goes on for as long as twinrun puts the file back.
_SCRIPT = '#!/bin/sh\nwhile rm "$1"; do sleep "$2"; done\n'
_PENDING = ("PENDING", "CONFIGURING")
_FIELDS = "State:|,PreemptTime:|,BatchHost:|,Reason:"
# Below those that Linux gives to outgoing connections.
_PORTS = range(20000, 32768)
_CONNECT_S = 10
_POLL_S = 0.5


class Job:
    """A `Hold`."""

    def __init__(
        self, settings: SlurmSettings, wanted_gpus: int, run_id: str, owner: str, cache: Path
    ) -> None:
        self._cache, self._node, self._seen_to_work = cache, "", False
        with ExitStack() as stack:
            self._wanted = stack.enter_context(scratch.folder(cache)) / "wanted"
            self._wanted.touch()
            ours = [f"--job-name={_PREFIX}{run_id}", f"--comment={owner}", "--parsable", "--no-requeue"]
            asked = [*requests.options(settings, wanted_gpus), *ours, "--nodes=1", "--ntasks=1"]
            script = ["--output=/dev/null", "--chdir=/", "/dev/stdin", str(self._wanted.absolute())]
            done = commands.attempt(["sbatch", *asked, *script, str(settings.patience_seconds)], _SCRIPT)
            try:
                self.id = commands.checked(done).split()[-1].partition(";")[0]
            except NodeFault as error:
                raise NodeUnfit(f"{error} Check the settings of the runtime.") from error
            stack.callback(Pulse(self._wanted.touch, settings.patience_seconds).stop)
            stack.callback(remove, self.id)
            self._stack = stack.pop_all()

    def waiting_for(self) -> str | None:
        state, preempted, self._node, reason = _standing(self.id)
        if state in _PENDING:
            return f"the job {self.id} to start" + (f" ({reason})" if reason != "None" else "")
        # A job that is given time to end still runs, and its steps have been told to stop.
        if state == "RUNNING" and not preempted[:1].isdigit():
            return None
        if state in ("COMPLETING", "COMPLETED") and not self._seen_to_work and self._wanted.exists():
            raise self._unshared()
        how = "PREEMPTED" if state == "RUNNING" else reason if reason in ("TimeLimit", "NodeDown") else state
        raise NodeFault(f"Slurm ended the job {self.id} ({how}).")

    def suits(self, build: Build) -> bool:
        return True

    def gpus(self) -> list[Gpu]:
        """Where Slurm does not hide the node's others, a variable names the job's."""
        script = f'echo "${gpus.VISIBLE}" && command -v "$1" >/dev/null || exit 0; exec "$@"'
        done = commands.attempt([*self._step, "sh", "-c", script, "sh", *gpus.QUERY])
        self.waiting_for()
        visible, _, table = done.stdout.partition("\n")
        return gpus.among(gpus.read_reply(done.returncode, table, done.stderr), visible)

    def require_life(self) -> None:
        """Slurm takes minutes to notice a lost node, whose server would meanwhile seem to hang."""
        script, folder = 'if [ -d "$1" ]; then echo seen; fi', str(self._wanted.parent.absolute())
        done = commands.attempt([*self._step, "sh", "-c", script, "sh", folder])
        self.waiting_for()
        if "seen" not in commands.checked(done):
            raise self._unshared()
        self._seen_to_work = True

    def spot(self, env: Sequence[str]) -> Spot:
        """A free port at the node's address, and the words that run a command there with these variables."""
        self.require_life()
        listing = ["sinfo", "--noheader", "--all", "--Node", f"--nodes={self._node}", "--format=%o"]
        address = commands.output(listing).split()[0]
        dropped = [f"--unset={name}" for name in commands.foreign()]
        return Spot(address, _free_port(address), ["env", *dropped, *self._step, "env", *env])

    def close(self) -> None:
        self._stack.close()

    @property
    def _step(self) -> list[str]:
        alone = ["--nodes=1", "--ntasks=1", "--mpi=none", "--input=none"]
        return ["srun", f"--jobid={self.id}", "--overlap", "--quiet", "--export=ALL", *alone]

    def _unshared(self) -> NodeFault:
        return NodeFault(
            f"The job {self.id} ended at once, or its node does not see {self._cache}. "
            "Set TWINRUN_CACHE to a folder that the login node and the compute nodes share."
        )


def started() -> list[Started]:
    listing = ["squeue", "--noheader", f"--user={getpass.getuser()}", "--format=%i|%j|%k"]
    rows = (line.split("|", 2) for line in commands.output(listing).splitlines())
    return [Started(row[0], row[1].removeprefix(_PREFIX), row[2]) for row in rows if _is_ours(row)]


def remove(id: str) -> None:
    deadline = time.monotonic() + commands.ANSWER_TIMEOUT_S
    commands.attempt(["scancel", id])
    while _standing(id)[0] in (*_PENDING, "RUNNING", "SUSPENDED", "COMPLETING"):
        if time.monotonic() > deadline:
            raise NodeFault(f"The job {id} does not end. Its node may be lost.")
        time.sleep(_POLL_S)


def _is_ours(row: Sequence[str]) -> bool:
    return len(row) == 3 and row[1].startswith(_PREFIX)


def _standing(id: str) -> list[str]:
    done = commands.attempt(["squeue", "--noheader", "--states=all", f"--jobs={id}", f"--Format={_FIELDS}"])
    # Slurm forgets a job some minutes after its end.
    line = "" if "Invalid job id" in done.stderr else commands.checked(done).strip()
    return [part.strip() for part in (line or "FORGOTTEN|||").split("|", 3)]


def _free_port(address: str) -> int:
    for port in random.sample(_PORTS, 100):
        try:
            socket.create_connection((address, port), _CONNECT_S).close()
        except ConnectionRefusedError:
            return port
        except OSError as error:
            raise NodeFault(
                f"The ports of the node {address} cannot be reached from here: {error}."
            ) from error
    raise NodeFault(f"The node {address} has no free port.")
