"""What a bisection has tried and found."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from twinrun.records.deltas import Delta
from twinrun.records.failures import Diagnosis, FailureKind
from twinrun.records.results import Status
from twinrun.records.values import Value
from twinrun.records.verdicts import Verdict

Outcome = Literal["good", "bad", "undecided", "skipped"]
Finding = Literal["found", "narrowed", "not_reproduced", "undecided", "error"]


class Candidate(Value):
    image: str
    """In a stack, the name of a patch, which stands for the first image with all the patches up to it."""
    commit: str | None = None
    subject: str = ""


class Fault(Value):
    """How the last image is bad: it fails, or loses on a metric, or else a module computes otherwise."""

    failure: FailureKind | None = None
    diagnosis: Diagnosis | None = None
    passes: int = 1
    added: int = 0
    """The passes and added questions of a suite that it took for the failure to show."""
    delta: Delta | None = None
    diverged: bool = False

    @property
    def cleared_below(self) -> float | None:
        """An image whose loss is surely less than this does not have the fault."""
        return max(self.delta.losses[0], self.delta.loss / 2) if self.delta else None


class Step(Value):
    position: int
    """In `candidates`, from 0."""
    image: str
    thorough: bool = False
    """Whether it has a larger budget, since the usual one did not decide."""
    run: str | None = None
    outcome: Outcome | None = None
    reason: str | None = None
    starts: int = 0


class BisectionResult(Value):
    id: str
    status: Status = "running"
    created_at: datetime
    finished_at: datetime | None = None
    candidates: list[Candidate] = Field(min_length=2)
    """The oldest first."""
    steps: list[Step] = Field(default_factory=list)
    fault: Fault | None = None
    finding: Finding | None = None
    reason: str | None = None
    last_good: str | None = None
    first_bad: str | None = None
    """Set only when no other image can be the first."""
    suspects: list[str] = Field(default_factory=list)
    """The images of which one is the first bad one."""
    commit_range: str | None = None
    """From the last good image's commit to that of the first that is known to be bad."""
    starts: int = 0
    of: Literal["image", "patch"] = "image"
    """What each candidate after the first is."""
    accept_change: bool = False
    """Whether only the suites can show a fault."""
    already_applied: list[str] = Field(default_factory=list)
    """The patches that the image has, which are no candidates."""

    @property
    def exit_code(self) -> int:
        return 0 if self.finding == "found" else Verdict.UNDECIDED.exit_code
