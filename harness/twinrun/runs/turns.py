"""The loop of a target: ask `next_step` what to do, and do it, until nothing is left."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from twinrun.records.results import Role
from twinrun.runs.arms import Arm
from twinrun.runs.asking import Asking
from twinrun.runs.baselines import Reusable
from twinrun.runs.journal import Entry
from twinrun.runs.preparation import Prepared
from twinrun.runs.questioning import Questioning
from twinrun.runs.recall import recall
from twinrun.runs.reuse import reuse
from twinrun.runs.state import State
from twinrun.runs.steps import Excuse, Restate, Retry, Step, Supersede, Turn, next_step
from twinrun.runs.stopwatch import Stopwatch
from twinrun.runs.workplace import Allotment, Progress


@dataclass(frozen=True)
class Turns:
    prepared: Prepared
    arms: Mapping[Role, Arm]
    inquiries: Sequence[Questioning]
    progress: Progress
    allotment: Allotment
    past: list[Entry]
    """What an interrupted process had done. It is gone through in place of the same turns."""
    keep: Callable[[Entry], None]
    restarts: bool
    """Whether coming back to an arm means starting it again."""
    reusable: Reusable = field(default_factory=Reusable)
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    check_stop: Callable[[], None] = lambda: None
    short_way: bool = True
    at_once: bool = True
    """Whether two servers that already run may be asked at the same time."""
    _early: ExitStack = field(default_factory=ExitStack, init=False)

    def take(self) -> None:
        state = State(self.prepared, self.arms, self.inquiries, self.restarts, self.reusable, self.short_way)
        with self._early:
            if self.allotment.side_by_side and self._after_is_to_start():
                self._early.enter_context(self.arms["after"].warming_up())
            while step := next_step(state.record()):
                self._do(step, state)

    def _do(self, step: Step, state: State) -> None:
        match step:
            case Turn(role):
                self._turn(self.arms[role], state)
            case Retry(role):
                state.forget(self.arms[role])
                self._turn(self.arms[role], state)
            case Excuse(role):
                state.forget(self.arms[role])
                self.arms[role].excuse()
            case Supersede(roles):
                for arm in (self.arms[role] for role in roles):
                    self.progress.say(
                        f"{arm.label}: asking afresh, since the stored answers do not settle it"
                    )
                    for attempt in arm.attempts:
                        state.forget(arm, attempt.number)
                    arm.supersede()
            case Restate(failure):
                self.arms["after"].fail(failure)

    def _turn(self, arm: Arm, state: State) -> None:
        if not (recall(state, arm, self.past, self.keep) or reuse(state, arm, self.keep, self.progress.say)):
            after = self.arms["after"]
            waits = self.restarts or self.past or after.failure or after.ahead
            if self.at_once and arm.role == "before" and not waits:
                self._early.enter_context(after.warming_up())
            Asking(
                state,
                arm,
                self.allotment,
                self.keep,
                self.progress,
                self.check_stop,
                self.stopwatch,
                self._overlap,
            ).take()

    def _overlap(self) -> None:
        """Over half of a start needs no GPU, so after does that while stock compiles and is asked."""
        if self._after_is_to_start() and self.arms["before"].passed_a_gate:
            self._early.enter_context(self.arms["after"].warming_up(gated=True))

    def _after_is_to_start(self) -> bool:
        return self.arms["after"].untouched and not self.past and "after" not in self.reusable.by_role
