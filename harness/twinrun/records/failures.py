"""How an arm failed, and whose fault that is."""

from typing import Literal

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
HUNG = "hung"
STALLED = "stalled"
TOKEN_WITHHELD = "token-withheld"


class Diagnosis(Value):
    cause: Cause
    line: str | None = None
    """The root-cause line of the log, or what was wrong with the answers."""
    hint: str | None = None
    line_number: int | None = None
    """Where `line` is in the log, from 1."""
    signature: str | None = None
    """The name of the known failure that matched."""


class Failure(Value):
    kind: FailureKind
    diagnosis: Diagnosis
