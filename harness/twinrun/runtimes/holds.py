"""Keep a scheduler's job for a target's starts, and queue again when it is lost or does not suit one."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Generic, Protocol, TypeVar

from twinrun.errors import NodeFault, TwinrunError
from twinrun.records.gpus import Gpu
from twinrun.runtimes.base import Build, Event, Launch, Needs, Running
from twinrun.runtimes.gpus import wait_until_freed
from twinrun.runtimes.interrupts import uninterrupted

PATIENCE_S = 300
"""A job ends by itself when it has not heard from twinrun for so long."""

# What a driver may keep of a GPU that nobody uses.
_IDLE_MIB = 1024
_LEAST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 10


class Hold(Protocol):
    """One job that has been submitted."""

    def waiting_for(self) -> str | None:
        """None while it runs. Raises NodeFault once it has ended or is being taken away."""

    def suits(self, build: Build) -> bool: ...

    def gpus(self) -> list[Gpu]:
        """As they are now."""

    def close(self) -> None:
        """Return once it is gone."""


_Hold = TypeVar("_Hold", bound=Hold)


class Allocation(Generic[_Hold]):
    """A `Scheduled`, whose starts take turns."""

    def __init__(self, needs: Needs, submit: Callable[[Build, _Hold | None], _Hold]) -> None:
        """`submit` is also given the job that the new one follows."""
        self._needs, self._submit = needs, submit
        self._take(needs.builds[0], None)

    def _take(self, build: Build, last: _Hold | None) -> None:
        self.hold: _Hold = self._submit(build, last)
        self._submitted = self._ask_at = time.monotonic()
        self._reason: str | None = "the scheduler"
        self._granted: list[Gpu] | None = None

    def waiting_for(self) -> str | None:
        """A long wait asks the scheduler less often."""
        if self._reason is not None and (now := time.monotonic()) >= self._ask_at:
            self._ask_at = now + min(_LEAST_PAUSE_S + (now - self._submitted) / 20, _LONGEST_PAUSE_S)
            self._reason = self.hold.waiting_for()
        return self._reason

    def granted(self) -> Sequence[Gpu]:
        if self._granted is None:
            self._granted = self.hold.gpus() if self._needs.gpus else []
        return self._granted

    def close(self) -> None:
        with uninterrupted():
            self.hold.close()

    @contextmanager
    def start(
        self, launch: Launch, begin: Callable[[_Hold, Launch], AbstractContextManager[Running]]
    ) -> Iterator[Running]:
        """`begin` is entered once the job runs and its GPUs are seen to be free."""
        if not self._serves(launch.build):
            with suppress(NodeFault):
                self.close()
            self._take(launch.build, self.hold)
        with ExitStack() as stack:

            def enter(gpus: Sequence[Gpu]) -> Running:
                idle = [
                    gpu.model_copy(update={"used_mib": min(gpu.used_mib or 0, _IDLE_MIB)}) for gpu in gpus
                ]
                wait_until_freed(idle, self.hold.gpus)
                return stack.enter_context(begin(self.hold, replace(launch, gpus=gpus)))

            queued = _Queued(self.waiting_for, lambda: self.granted()[: len(launch.gpus)], enter)
            queued.waiting_for()
            yield queued

    def _serves(self, build: Build) -> bool:
        try:
            self.hold.waiting_for()
        except NodeFault:
            return False
        return self.hold.suits(build)


class _Queued:
    """A `Running` that begins when it is asked and found to have left the queue."""

    def __init__(
        self,
        reason: Callable[[], str | None],
        granted: Callable[[], Sequence[Gpu]],
        enter: Callable[[Sequence[Gpu]], Running],
    ) -> None:
        self._reason, self._granted, self._enter = reason, granted, enter
        self._running: Running | None = None

    def waiting_for(self) -> str | None:
        if self._running is None:
            if (reason := self._reason()) is not None:
                return reason
            self._running = self._enter(self.granted())
        return None

    def granted(self) -> Sequence[Gpu]:
        return self._granted()

    @property
    def url(self) -> str:
        return self._running.url if self._running else "http://127.0.0.1:0"

    @property
    def api_key(self) -> str | None:
        return self._running.api_key if self._running else None

    def exit_code(self) -> int | None:
        return self._running.exit_code() if self._running else None

    def log(self) -> str:
        return self._running.log() if self._running else ""

    def events(self) -> list[Event]:
        return self._running.events() if self._running else []


class Allocating(Generic[_Hold]):
    """What the runtimes of schedulers have in common."""

    starts_servers = True
    _allocation: Allocation[_Hold] | None = None

    def gpus(self) -> list[Gpu]:
        return []

    def wait_until_freed(self, gpus: Sequence[Gpu]) -> None:
        """Each start sees to that itself, on the GPUs that it then has."""

    @contextmanager
    def _allocated(
        self, needs: Needs, submit: Callable[[Build, _Hold | None], _Hold]
    ) -> Iterator[Allocation[_Hold]]:
        with ExitStack() as stack:
            with uninterrupted():
                self._allocation = Allocation(needs, submit)
                stack.callback(self._allocation.close)
            yield self._allocation

    def _start(
        self, launch: Launch, begin: Callable[[_Hold, Launch], AbstractContextManager[Running]]
    ) -> AbstractContextManager[Running]:
        assert self._allocation, "Every start comes within an allocation."
        return self._allocation.start(launch, begin)


class Pulse:
    """Tells a job, from a thread, that it is still wanted."""

    def __init__(self, beat: Callable[[], None], patience_s: float) -> None:
        self._stopped = threading.Event()
        threading.Thread(target=self._run, args=[beat, patience_s / 5], daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self, beat: Callable[[], None], pause_s: float) -> None:
        while not self._stopped.wait(pause_s):
            with suppress(TwinrunError, OSError):
                beat()
