"""Hold a scheduler's GPUs for one target, from before its first start until after its last."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

from twinrun.errors import NodeFault
from twinrun.records.gpus import Gpu
from twinrun.records.results import Role
from twinrun.runs.events import Events, Waiting
from twinrun.runs.preparation import Prepared, place
from twinrun.runs.workplace import Progress, Workplace
from twinrun.runtimes.base import Needs, Scheduler

_POLL_S = 0.25


@dataclass(frozen=True)
class Allocated:
    """An `Allotment`."""

    prepared: Prepared
    """With the GPUs that were granted, on which the report and the keys for reuse depend."""
    machine: str
    side_by_side = False

    def gpus(self, role: Role) -> Sequence[Gpu]:
        return self.prepared.arms[role].gpus

    def give_back(self) -> None:
        """They are kept, or the next arm would wait in the queue again and might get others."""


@contextmanager
def allocated(
    scheduler: Scheduler, machine: str, prepared: Prepared, workplace: Workplace, progress: Progress
) -> Iterator[Allocated]:
    needs, stack = _needs(prepared), ExitStack()
    try:
        with workplace.stopwatch("waiting"):
            allocation = stack.enter_context(scheduler.allocate(needs))
            wait_in_queue(allocation.waiting_for, prepared.plan.target.name, workplace, progress)
        granted, began = allocation.granted(), time.monotonic()
        if len(granted) < needs.gpus:
            raise NodeFault(f"The target needs {needs.gpus} GPU(s), and {machine} granted {len(granted)}.")
        placed = place(prepared.plan, granted if needs.gpus else [])
        arms = {role: replace(arm, gpus=placed[role]) for role, arm in prepared.arms.items()}
        try:
            yield Allocated(replace(prepared, arms=arms), machine)
        finally:
            workplace.stopwatch.gpu_s += len(granted) * (time.monotonic() - began)
    finally:
        # That must not cost the target its verdict. What is left is swept.
        with suppress(NodeFault):
            stack.close()


def wait_in_queue(why: Callable[[], str | None], who: str, workplace: Workplace, progress: Progress) -> bool:
    """Whether it had to. Only a cancel or the scheduler limits the wait."""
    events, told = Events.of(progress), None
    while (reason := why()) is not None:
        if reason != told:
            events.emit(Waiting(f"{who}: waiting for {(told := reason)}"))
        workplace.heed()
        time.sleep(_POLL_S)
    if told is not None:
        events.say(f"{who}: left the queue")
    return told is not None


def _needs(prepared: Prepared) -> Needs:
    arms, hardware = prepared.arms.values(), prepared.plan.target.hardware
    return Needs(
        gpus=max(len(arm.gpus) for arm in arms),
        compute_capability=hardware.compute_capability,
        memory_gib=hardware.memory_gib,
        builds=list({arm.build.digest: arm.build for arm in arms}.values()),
        checkpoints=list(dict.fromkeys(arm.checkpoint.folder for arm in arms if arm.checkpoint)),
    )
