"""What one night found, and what a run's verdict means for a fix or a watched target."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from twinrun.records.results import RunResult, StackedPatch
from twinrun.records.values import Value
from twinrun.records.verdicts import Verdict

Against = Literal["stock", "last_good", "release"]
Finding = Literal[
    "still_needed",
    "no_longer_fails",
    "already_applied",
    "drifted",
    "unchanged",
    "held",
    "regressed",
    "unconfirmed",
    "unknown",
]

GOOD: tuple[Finding, ...] = ("still_needed", "no_longer_fails", "already_applied", "unchanged", "held")


class Check(Value):
    subject: str
    """A fix, which is checked against `stock`, or a watched target."""
    against: Against
    before: str | None = None
    """For a watched target, the image that tonight's is compared with."""
    run: str | None = None
    confirmation: str | None = None
    """The second run, which a regression needs."""
    finding: Finding | None = None
    reason: str | None = None
    unsettled: bool = False
    """Its run could not rule out a loss, so it ends no alarm."""
    patches: list[StackedPatch] = Field(default_factory=list)
    """How each patch of its stack fares in tonight's image."""


class Night(Value):
    id: str
    schedule: str
    tick: datetime
    image: str | None = None
    """What the moving image stood for."""
    finished_at: datetime | None = None
    problem: str | None = None
    checks: list[Check] = Field(default_factory=list)


class Shift(Value):
    """A person has accepted this image as a watched target's baseline."""

    schedule: str
    watch: str
    accepted_at: datetime
    image: str
    night: str
    release: str
    """The schedule's, at that time. Pinning another release ends the acceptance."""
    note: str = ""


def is_bad(run: RunResult) -> bool:
    return run.verdict is not None and run.verdict.exit_code == 1


def is_unsettled(run: RunResult) -> bool:
    return any(
        target.verdict is Verdict.UNDECIDED
        or (
            target.verdict is Verdict.NOT_REPRODUCED
            and any(delta.decides and delta.verdict is Verdict.UNDECIDED for delta in target.deltas)
        )
        for target in run.targets
    )


def finding_of(against: Against, run: RunResult, confirmation: RunResult | None) -> Finding:
    """Only a failure that was reproduced and then cured makes a fix still needed."""
    if is_bad(run):
        return "regressed" if confirmation is None or is_bad(confirmation) else "unconfirmed"
    if status := next((target.patch_status for target in run.targets if target.patch_status), None):
        # A watch's stack may fit tonight's image and not the one that it is compared with.
        tonight = any(patch.status == "drifted" for patch in patches_of(run))
        return status if tonight or against == "stock" else "unknown"
    if run.verdict is Verdict.FIXED and against == "stock":
        return "still_needed"
    if run.verdict is Verdict.NOT_REPRODUCED:
        stock = [target.arms.before for target in run.targets]
        causes = {a.diagnosis.cause for arm in stock for a in arm.attempts if a.diagnosis}
        sound = all(arm.status == "sound" for arm in stock) and causes <= {"infrastructure"}
        return "no_longer_fails" if sound else "unknown"
    return "held" if run.exit_code == 0 else "unknown"


def patches_of(run: RunResult) -> list[StackedPatch]:
    return next((target.patches for target in run.targets if target.patches), [])


def reason_of(run: RunResult) -> str:
    if run.problem:
        return run.problem.message
    deciding = (target.reason for target in run.targets if target.verdict is run.verdict)
    return next(deciding, f"The run was {run.status}.")
