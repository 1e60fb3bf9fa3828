"""What is kept of a target as it runs, so that another process can go on from there."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from twinrun.failures import Failure
from twinrun.gpus import Gpu
from twinrun.results import Attempt, Role
from twinrun.runtimes.base import Event
from twinrun.samples import Sample
from twinrun.values import Value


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
    sound: bool
    """False when the pass ended its start, by a failure or an interruption."""
    refusal: str | None = None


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
    """Take from `past` what counts of this arm's next turn. A finished turn ends with no `asked`."""
    turn: list[Entry] = []
    while past and past[0].step.role == role and not (turn and turn[-1].step.asked is None):
        turn.append(past.pop(0))
    ended = turn[-1].step.attempt if turn and turn[-1].step.asked is None else None
    # A start that never came to its end did not get to say what a failed pass meant, so that is asked again.
    return [e for e in turn if e.step.attempt == ended or (e.step.asked and e.step.asked.sound)]
