"""What is kept of a target as it runs, so that another process can go on from there."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from twinrun.records.failures import Failure
from twinrun.records.gpus import Gpu
from twinrun.records.results import Attempt, Role
from twinrun.records.samples import Sample
from twinrun.records.values import Value
from twinrun.runs.tries import Tries
from twinrun.runtimes.base import Event
from twinrun.statistics import Ask


class Account(Value):
    """All that is known of an arm."""

    attempts: list[Attempt] = Field(default_factory=list)
    failure: Failure | None = None
    start_s: float | None = None
    events: list[Event] = Field(default_factory=list)
    version: str | None = None
    kernels: list[str] = Field(default_factory=list)
    gpus: list[Gpu] = Field(default_factory=list)


class Asked(Value):
    suite: str
    pass_number: int
    added: tuple[int, int] | None
    whole: bool
    seconds: float
    refusal: str | None = None
    tries: Tries | None = None
    rephrased: bool = False

    @property
    def ask(self) -> Ask:
        return Ask(self.pass_number, range(*self.added) if self.added else None)

    @property
    def finished(self) -> bool:
        return self.whole or self.refusal is not None


class Step(Value):
    """One pass, or else the end of a start."""

    role: Role
    attempt: int
    account: Account
    asked: Asked | None = None


@dataclass(frozen=True)
class Entry:
    step: Step
    samples: Sequence[Sample] = ()


def next_turn(past: list[Entry], role: Role) -> list[Entry]:
    """Take this arm's next turn from `past`. A finished turn ends with no `asked`."""
    turn: list[Entry] = []
    while past and past[0].step.role == role and not (turn and turn[-1].step.asked is None):
        turn.append(past.pop(0))
    return turn


def counted(turn: Sequence[Entry]) -> list[Entry]:
    """Of a start that was interrupted, only the passes that it finished, and none if it was failing."""
    last = turn[-1].step
    failed = {attempt.number for attempt in last.account.attempts if attempt.failure}
    return [
        entry
        for entry in turn
        if (last.asked is None and entry.step.attempt == last.attempt)
        or (entry.step.asked and entry.step.asked.finished and entry.step.attempt not in failed)
    ]
