"""Each arm's passes, and the two arms paired question by question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from twinrun.records.deltas import Metric

Floats = NDArray[np.float64]

# Averages of equal scores can differ in their last bit, which must not count as a changed answer.
_DECIMALS = 12


def in_order(scores: Mapping[str, float], questions: Sequence[str]) -> Floats:
    """NaN stands for a failed request, and for a score that is not finite."""
    row = np.fromiter(map(scores.get, questions, repeat(np.nan)), np.float64, len(questions))
    row[np.isinf(row)] = np.nan
    return row


def too_low(score: float, metric: Metric, margin: float) -> bool:
    room = score if metric.higher_is_better else 1 - score
    return room < margin or room == 0


class Passes:
    """One arm's scores: a row a pass, a column a question."""

    def __init__(self, rows: Sequence[Floats]) -> None:
        self.count = len(rows)
        self.scores = np.array(rows)
        self._given = ~np.isnan(self.scores)
        self._answers = self._given.sum(axis=0)
        self._totals = np.where(self._given, self.scores, 0.0).sum(axis=0)
        self.answered: NDArray[np.bool_] = self._answers > 0
        self.means: Floats = self._totals / np.maximum(self._answers, 1)

    @property
    def mean(self) -> float:
        return float(self.means[self.answered].mean()) if self.answered.any() else 0.0

    @property
    def fractions(self) -> bool:
        return not ((self.scores < 0) | (self.scores > 1)).any()

    @property
    def failures_pass(self) -> bool:
        """Whether some question failed in one pass and was answered in another."""
        return bool((self.answered & (self._answers < self.count)).any())

    def means_if_failures_scored(self, score: float) -> Floats:
        filled: Floats = (self._totals + score * (self.count - self._answers)) / self.count
        return filled

    def noise(self) -> float:
        """The variance of a question's score from pass to pass."""
        spread = np.where(self._given, self.scores - self.means, 0.0).round(_DECIMALS)
        return float(np.square(spread).sum() / max(self._answers.sum() - self.answered.sum(), 1))

    def too_low(self, metric: Metric, margin: float) -> bool:
        """Whether even the worst possible other arm would lose less than the margin."""
        if metric.tolerance is not None or not self.fractions or not self.answered.any():
            return False
        return too_low(self.mean, metric, margin)


@dataclass(frozen=True)
class Pairs:
    before: Passes
    after: Passes
    metric: Metric
    missing_elsewhere: int = 0
    """Unanswered questions from another set, which a verdict on this one must not hide."""

    @property
    def both(self) -> NDArray[np.bool_]:
        return self.before.answered & self.after.answered

    @property
    def missing(self) -> int:
        return int((~self.both).sum()) + self.missing_elsewhere

    @property
    def gains(self) -> Floats:
        """For each question that both arms answered, how much better `after` did."""
        return self._gains(self.before.means, self.after.means)

    @property
    def gains_at_worst(self) -> Floats:
        """For scores between 0 and 1: every missing pair lost, and every failed request against `after`."""
        best = float(self.metric.higher_is_better)
        answered = self._gains(
            self.before.means_if_failures_scored(best), self.after.means_if_failures_scored(1 - best)
        )
        return np.concatenate([answered, np.full(self.missing, -1.0)])

    def _gains(self, before: Floats, after: Floats) -> Floats:
        change = after - before if self.metric.higher_is_better else before - after
        return change[self.both].round(_DECIMALS)
