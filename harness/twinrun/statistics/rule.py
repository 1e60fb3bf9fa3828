"""How large a loss matters, how often a verdict may be wrong, and how much may be asked."""

from typing import Self

from pydantic import Field

from twinrun.records.deltas import Acceptance, Metric


class Rule(Acceptance):
    margin: float = Field(default=0.01, gt=0, lt=1)
    """The loss that `no_harm` rules out, for a score between 0 and 1."""
    alpha: float = Field(default=0.012, gt=0, lt=0.5)
    """The chance of a false alarm over all looks, and likewise of `no_harm` at a loss of the margin."""
    max_passes: int = Field(default=8, ge=1)
    max_added: int = Field(default=8000, ge=0)
    min_passes: int = Field(default=1, ge=1)
    """What `after` is asked however soon the test decides, to draw out a failure that comes late."""
    share: float = Field(default=1.0, gt=0, le=1)
    """How much of the run's `alpha` this one is."""

    def accepts_a_loss_of(self, metric: Metric) -> bool:
        """A metric with a tolerance or a margin of its own keeps that."""
        return self.accepts_a_loss and metric.tolerance is None and metric.margin is None

    def margin_for(self, metric: Metric, before: float) -> float:
        """For a score between 0 and 1, given before's.

        Taking that as exact errs on the safe side: a question can be lost only where before had it right, so
        `after - before` varies more than `after - recovery * before` does.
        """
        if not self.accepts_a_loss_of(metric):
            return self.margin
        return self.loss_from(before if metric.higher_is_better else 1 - before)

    def part(self, share: float) -> Self:
        """The rule for a test that gets this share of the run's `alpha`."""
        return self.model_copy(update={"alpha": self.alpha * share, "share": self.share * share})

    def shared(self, tests: int) -> Self:
        """The rule for each of a run's deciding tests, so that together they keep to `alpha`."""
        return self.part(1 / max(tests, 1))
