"""One metric on both arms, paired by question."""

import math
from typing import Any, Self

from pydantic import Field, model_validator

from twinrun.records.values import Value
from twinrun.records.verdicts import Verdict


class Metric(Value):
    name: str
    primary: bool = False
    higher_is_better: bool = True
    tolerance: float | None = None
    """None for a score between 0 and 1. For an unbounded metric, the change that rounding can explain."""
    unit: str = "nats"
    """Of a metric with a tolerance."""
    margin: float | None = None
    """Replaces the run's, for a score that too few questions measure to rule out so small a loss."""


class Acceptance(Value):
    """The loss that is acceptable on each task, in either of two forms."""

    max_loss: float | None = Field(None, gt=0, lt=1)
    """In the margin's unit: 0.01 is one point."""
    min_recovery: float | None = Field(None, gt=0, lt=1)
    """As the share of before's score that after has to keep."""

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if self.max_loss and self.min_recovery:
            raise ValueError("give either the largest loss or the least recovery, not both")
        return self

    @property
    def accepts_a_loss(self) -> bool:
        return bool(self.max_loss or self.min_recovery)

    def loss_from(self, right: float) -> float:
        """What may be lost where before has this share right."""
        return (1 - self.min_recovery) * right if self.min_recovery else self.max_loss or 0.0

    def acceptance(self) -> dict[str, Any]:
        return self.model_dump(include=set(Acceptance.model_fields))


class Delta(Value):
    suite: str
    metric: str
    primary: bool
    before: float
    after: float
    delta: float
    """After minus before."""
    low: float | None
    high: float | None
    """The interval of `delta`. None where the data cannot bound it."""
    p_value: float | None
    """One-sided, in the direction of `delta`."""
    n: int
    worse: int | None
    better: int | None
    """Questions. None when the scores were not paired."""
    verdict: Verdict
    higher_is_better: bool = True
    unit: str = "fraction"
    margin: float | None = None
    acceptable: bool = False
    """The margin is a loss that the user accepts, so only a larger one is `regressed`."""
    confidence: float | None = None
    """The one-sided level of each of `low` and `high`."""
    passes_before: int = 1
    passes_after: int = 1
    missing: int = 0
    """Questions that an arm never answered. They are not among `n`."""
    informational: bool = False
    """Shown, but decides nothing."""
    detectable: float | None = None
    """The smallest loss that this comparison would catch 80% of the time."""
    note: str | None = None
    """Why it is informational, or what would decide it."""
    finding: str | None = None
    """What a check found, which says more than its numbers."""

    @property
    def decides(self) -> bool:
        return self.primary and not self.informational

    @property
    def loss(self) -> float:
        return -self.delta if self.higher_is_better else self.delta

    @property
    def losses(self) -> tuple[float, float]:
        """The least and the most that the interval allows."""
        if self.low is None or self.high is None:
            return -math.inf, math.inf
        return (-self.high, -self.low) if self.higher_is_better else (self.low, self.high)
