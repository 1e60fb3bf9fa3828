"""What to do next for a target. It follows from the record alone."""

from collections.abc import Sequence
from dataclasses import dataclass

from twinrun.records.failures import BREAKDOWNS, Failure
from twinrun.records.results import ArmResult, Role
from twinrun.records.targets import Expect
from twinrun.runs.judgement import deserves_retry, teaches_nothing


@dataclass(frozen=True)
class Record:
    before: ArmResult
    after: ArmResult
    reference: ArmResult | None = None
    expect: Expect | None = None
    restarts: bool = True
    """Whether coming back to an arm means starting it again."""
    due: Sequence[Role] = ()
    """The sound arms of which a suite wants more."""
    unconfirmed: Sequence[Role] = ()
    """The arms with answers from another day, if after looks bad with those."""
    breakdown: Failure | None = None
    """What after's answers show beside those that stock has given afresh."""


@dataclass(frozen=True)
class Turn:
    """Ask the arm all that is due."""

    role: Role


@dataclass(frozen=True)
class Retry:
    """Drop the answers of the arm's last start, and give it another turn."""

    role: Role


@dataclass(frozen=True)
class Excuse:
    """Drop the answers of the arm's last start, and do not hold its failure against it."""

    role: Role


@dataclass(frozen=True)
class Supersede:
    """Drop all the answers of these arms, so that they are asked afresh."""

    roles: Sequence[Role]


@dataclass(frozen=True)
class Restate:
    """Put this in place of after's failure."""

    failure: Failure


Step = Turn | Retry | Excuse | Supersede | Restate


def next_step(record: Record) -> Step | None:
    """None when the target is ready for its verdict."""
    before, after = record.before, record.after
    if record.restarts and before.failure and _was_sound(before):
        return Excuse("before")
    if step := _settle("before", before, record.expect):
        return step
    if before.failure and (_superseded(before) or teaches_nothing(before, record.expect)):
        return None
    if step := _settle("after", after, record.expect):
        return step
    if _superseded(before) and after.failure in BREAKDOWNS:
        if record.breakdown is None and not _superseded(after):
            return Supersede(["after"])
        if record.breakdown and record.breakdown.diagnosis != after.diagnosis:
            return Restate(record.breakdown)
    # Stock may have answered in advance, so what after adds can save it a start.
    order: list[Role] = ["after", "before"] if record.restarts else ["before", "after"]
    gave_up = any(attempt.excused for attempt in before.attempts if not attempt.superseded)
    for role in order:
        if role in record.due and not (role == "before" and gave_up):
            return Turn(role)
    if before.failure and not after.failure and record.reference:
        return _settle("reference", record.reference, record.expect)
    # No change is blamed on the strength of answers from another day.
    return Supersede(record.unconfirmed) if record.unconfirmed else None


def _settle(role: Role, arm: ArmResult, expect: Expect | None) -> Step | None:
    if not arm.attempts or arm.attempts[-1].superseded:
        return Turn(role)
    return Retry(role) if arm.failure and deserves_retry(role, arm.attempts, expect) else None


def _was_sound(arm: ArmResult) -> bool:
    """For a whole turn, which is when it mattered."""
    return any(not (a.failure or a.interrupted or a.superseded) for a in arm.attempts)


def _superseded(arm: ArmResult) -> bool:
    return any(attempt.superseded for attempt in arm.attempts)
