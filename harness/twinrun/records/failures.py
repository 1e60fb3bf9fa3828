"""How an arm failed, and whose fault that is."""

from typing import Literal

from pydantic import Field

from twinrun.records.values import Value

Cause = Literal["code", "checkpoint", "config", "infrastructure", "unknown", "none"]

FailureKind = Literal[
    "did_not_start",
    "crashed",
    "collapsed",
    "decayed",
    "below_floor",
    "missed_limit",
    "cut_off",
    "failed_requests",
]

DEATHS = ("did_not_start", "crashed")
# Beside a sound arm, one fails in these ways only by being clearly worse.
BREAKDOWNS = ("collapsed", "cut_off", "decayed")
START_TIMEOUT = "start-timeout"
NEVER_READY = "never-ready"
HUNG = "hung"
STALLED = "stalled"
TOKEN_WITHHELD = "token-withheld"


class LogWarning(Value):
    """The first of a log's warnings that differ only in their names and numbers."""

    line: str
    line_number: int
    count: int = 1
    risk: str | None = None
    """What it can do to accuracy. None for a warning that is not known to do anything."""


class Diagnosis(Value):
    cause: Cause
    line: str | None = None
    """The root-cause line of the log, or what was wrong with the answers."""
    hint: str | None = None
    line_number: int | None = None
    """Where `line` is in the log, from 1."""
    signature: str | None = None
    """The name of the known failure that matched."""
    risks: list[LogWarning] = Field(default_factory=list)
    """The warnings that put accuracy at risk, whatever the cause."""


class Failure(Value):
    kind: FailureKind
    diagnosis: Diagnosis
