"""What a run found. These values are what is stored, printed as JSON and reported."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from pydantic import Field, JsonValue

from twinrun.errors import BadInput
from twinrun.records.deltas import Acceptance, Delta
from twinrun.records.failures import Diagnosis, FailureKind
from twinrun.records.gpus import Gpu
from twinrun.records.numerics import NOT_ASKED, Numerics
from twinrun.records.values import Value
from twinrun.records.verdicts import Verdict

Role = Literal["before", "after", "reference"]
Grounds = Literal["interval", "replay", "checks"]


class ChangedFunction(Value):
    name: str
    entered: bool | None = None
    """None where only vLLM's warm-up reached it, or it is built by a compiler that cannot be watched."""
    ran: bool | None = None
    """In the patched arm, the same for any of its changed lines."""
    lines_not_run: list[int] = Field(default_factory=list)
    """Of the patched file: where each stretch of its changes begins that is not known to have run."""


class PatchedFile(Value):
    """A file that the patch changes, as one arm had it. A hash is None where there is no file."""

    path: str
    sha256_before: str | None
    sha256_after: str | None
    sha256: str | None
    """Read back from inside the running arm, or from the image of one that was not started."""
    imported: bool | None
    """For a data file, whether it was opened. None for an arm that was reused and never started."""
    functions: list[ChangedFunction] = Field(default_factory=list)


class Reuse(Value):
    run: str
    """The one that stored the answers."""
    asked_at: datetime


class Attempt(Value):
    """One start of an arm, or stored answers in place of one."""

    number: int
    failure: FailureKind | None = None
    diagnosis: Diagnosis | None = None
    exit_code: int | None = None
    log: str | None = None
    """Relative to the run's artifact folder."""
    start_s: float | None = None
    duration_s: float = 0.0
    interrupted: bool = False
    """twinrun itself was stopped. The passes that this start finished count."""
    reused: Reuse | None = None
    superseded: bool = False
    """The arm was asked afresh to confirm a regression, so these answers enter no score."""
    excused: bool = False
    """Its failure is not held against the arm, and its answers enter no score."""
    disturbed: bool = False
    """It failed while a suite's own code was at work in it. Later starts go without that code."""


class ArmResult(Value):
    status: Literal["sound", "failed", "not_run"] = "not_run"
    image: str
    image_digest: str | None = None
    base_digest: str | None = None
    """Of the image before the patch: the registry's digest, or else the local id."""
    commit: str | None = None
    model: str | None = None
    revision: str | None = None
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    gpus: list[Gpu] = Field(default_factory=list)
    vllm_version: str | None = None
    kernels: list[str] = Field(default_factory=list)
    patched_files: list[PatchedFile] = Field(default_factory=list)
    failure: FailureKind | None = None
    diagnosis: Diagnosis | None = None
    attempts: list[Attempt] = Field(default_factory=list)
    reused: Reuse | None = None
    """Set when stored answers enter its scores."""

    @property
    def starts(self) -> int:
        return sum(attempt.reused is None for attempt in self.attempts)


class Arms(Value):
    before: ArmResult
    after: ArmResult
    reference: ArmResult | None = None

    def by_role(self) -> Iterator[tuple[Role, ArmResult]]:
        yield "before", self.before
        yield "after", self.after
        if self.reference:
            yield "reference", self.reference


class NoiseFloor(Value):
    """What a run of stock against stock measured."""

    run: str
    flip_rate: float
    unstable: list[str]


class SuiteResult(Value):
    name: str
    protocol: dict[str, JsonValue] = Field(default_factory=dict)
    fingerprint: str = ""
    """Equal wherever the stock arm and its questions are the same."""
    sample_keys: dict[Role, str] = Field(default_factory=dict)
    """For each arm whose samples a later run may reuse, the hash of all that could change them."""
    scores: dict[Role, dict[str, float]] = Field(default_factory=dict)
    """Each arm's mean by metric, also where the other arm has none."""
    passes: dict[Role, int] = Field(default_factory=dict)
    added: dict[Role, int] = Field(default_factory=dict)
    """Each arm's passes and added questions, also those that its failure cut short."""
    failed_requests: dict[Role, int] = Field(default_factory=dict)
    failed_tries: dict[Role, int] = Field(default_factory=dict)
    """Also those that a retry mended."""
    lost: list[str] = Field(default_factory=list)
    gained: list[str] = Field(default_factory=list)
    unstable: list[str] = Field(default_factory=list)
    """Questions whose answer flips with no change to vLLM."""
    flip_rate: float | None = None
    """The share of questions that differ between the arms' first passes."""
    noise_floor: NoiseFloor | None = None
    figures: dict[str, JsonValue] = Field(default_factory=dict)


class StackedPatch(Value):
    """One patch of after's stack, as it fares on top of those before it."""

    name: str
    subject: str = ""
    status: Literal["applies", "already_applied", "drifted"]
    both_arms: bool = False


class Difference(Value):
    """Between the arms' images. A value is None where an image has no such package or variable."""

    kind: Literal["package", "variable"]
    name: str
    before: str | None
    after: str | None


class TargetResult(Value):
    name: str
    verdict: Verdict
    reason: str
    evidence: str
    """What kind of evidence the verdict rests on."""
    rests_on: Grounds | None = None
    """Of `no_harm` and `improved`, where suites were asked."""
    numerics: Numerics = NOT_ASKED
    control: bool = False
    node: str | None = None
    patch_status: Literal["drifted", "already_applied"] | None = None
    """Set when the patch could not be applied."""
    patches: list[StackedPatch] = Field(default_factory=list)
    differences: list[Difference] = Field(default_factory=list)
    arms: Arms
    deltas: list[Delta] = Field(default_factory=list)
    suites: list[SuiteResult] = Field(default_factory=list)
    not_run: list[str] = Field(default_factory=list)
    """The changed functions, and the changed files without any, that are not known to have run."""
    not_asked: list[str] = Field(default_factory=list)
    """The kinds of request that this server may take, and that no suite tried."""
    doubts: list[str] = Field(default_factory=list)
    """Why an arm that did not fail may still be unsound."""
    notes: list[str] = Field(default_factory=list)

    @property
    def took_the_short_way(self) -> bool:
        """Whether it passed with no interval that rules out the margin, where one could have been had."""
        return self.rests_on not in {None, "interval", "checks"}


class PatchRecord(Value):
    origin: str
    sha256: str
    text: str
    url: str | None = None
    head: str | None = None
    """The pull request's commit."""


Status = Literal["queued", "running", "finished", "cancelled"]
Kept = Literal["audio", "logs", "samples"]


class Problem(Value):
    """What ended a run as a whole."""

    message: str
    bad_input: bool = False


class TimeSpent(Value):
    """In seconds. All but the last add up to the run's time."""

    queued_s: float = 0.0
    """Until a worker took it for the last time, so with any try that was interrupted."""
    preparing_s: float = 0.0
    """Images, checkpoints and prompts."""
    waiting_s: float = 0.0
    """For GPUs."""
    starting_s: float = 0.0
    asking_s: float = 0.0
    stopping_s: float = 0.0
    scoring_s: float = 0.0
    other_s: float = 0.0
    gpu_s: float = 0.0
    """The time for which each GPU was leased, added up."""


class RunSummary(Value):
    id: str
    title: str
    fix: str | None = None
    schedule: str | None = None
    """The schedule that started it."""
    asked_by: str | None = None
    """A token's name, `github:LOGIN` on a pull request, or `user:NAME` for a command with no service."""
    status: Status = "running"
    verdict: Verdict | None = None
    created_at: datetime
    finished_at: datetime | None = None


class RunResult(RunSummary, Acceptance):
    command: str
    """Repeats the run."""
    runtime: str
    null: bool = False
    margin: float
    alpha: float
    patch: PatchRecord | None = None
    before_patch: PatchRecord | None = None
    """What both arms got."""
    twinrun_version: str
    problem: Problem | None = None
    time: TimeSpent | None = None
    pruned: list[Kept] = Field(default_factory=list)
    """What `twinrun prune` has deleted."""
    targets: list[TargetResult] = Field(default_factory=list)

    @property
    def exit_code(self) -> int:
        if self.problem and self.problem.bad_input:
            return BadInput.exit_code
        return (self.verdict or Verdict.ERROR).exit_code
