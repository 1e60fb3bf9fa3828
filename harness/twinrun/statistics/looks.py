"""One look at paired scores: the interval, the verdict, and what would decide it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from twinrun.records.deltas import Delta, Metric
from twinrun.records.verdicts import Verdict
from twinrun.statistics import bounded, unbounded
from twinrun.statistics.pairs import Pairs, Passes, in_order
from twinrun.statistics.rule import Rule

POWER = 0.8
TOO_LOW = "Stock scores too little to lose the margin."
# `regressed` starts at one tolerance. Were the margin no wider, a loss near it could never be decided.
_TOLERANCES_IN_MARGIN = 2
_TOO_CLOSE = 0.05


def paired(
    suite: str,
    metric: Metric,
    before: Sequence[Mapping[str, float]],
    after: Sequence[Mapping[str, float]],
    rule: Rule,
    *,
    questions: Iterable[str] = (),
) -> Delta | None:
    """One look that spends all of `rule.alpha`. None when no question was answered by both arms.

    Each mapping is a pass. Give `questions` to count as missing those that neither arm answered.
    """
    if not (before and after):
        return None
    asked = sorted(set(questions).union(*before, *after))
    first, second = (Passes([in_order(scores, asked) for scores in arm]) for arm in (before, after))
    pairs = Pairs(first, second, metric)
    return look_at(pairs, rule, rule.alpha).delta(suite) if pairs.both.any() else None


def look_at(pairs: Pairs, rule: Rule, alpha: float) -> "Look":
    """Any one of a run's tests can raise an alarm, so they share `alpha` for that.

    A patch is cleared only if all of them clear it, so for that each may spend as if it were alone.
    """
    margin, acceptable = (
        rule.margin_for(pairs.metric, pairs.before.mean),
        rule.accepts_a_loss_of(pairs.metric),
    )
    look = Look(pairs, margin, alpha, acceptable)
    if look.verdict is not Verdict.UNDECIDED or rule.share == 1:
        return look
    alone = Look(pairs, margin, alpha / rule.share, acceptable)
    return alone if alone.verdict is Verdict.NO_HARM else look


class Look:
    """Works in gains, where more is better whichever way the metric runs."""

    def __init__(self, pairs: Pairs, margin: float, alpha: float, acceptable: bool = False) -> None:
        self.pairs = pairs
        self.gains = pairs.gains
        self._alpha = alpha
        self.bounded = pairs.metric.tolerance is None and pairs.before.fractions and pairs.after.fractions
        self._method = bounded if self.bounded else unbounded
        self._tolerance = pairs.metric.tolerance or 0.0
        self.margin = margin if self.bounded else _TOLERANCES_IN_MARGIN * self._tolerance
        self._acceptable = acceptable and self.bounded
        self._forgiven = self.margin if self._acceptable else self._tolerance
        self._too_few = not self.bounded and self.gains.size < unbounded.FEWEST

    @cached_property
    def verdict(self) -> Verdict:
        if self._interval is None:
            return Verdict.UNDECIDED
        low, high = self._interval
        if high < -self._forgiven:
            return Verdict.REGRESSED
        if low < -self.margin or not self._survives_failures():
            return Verdict.UNDECIDED
        return Verdict.IMPROVED if low > self._tolerance else Verdict.NO_HARM

    @property
    def clears(self) -> bool:
        return self.verdict in (Verdict.NO_HARM, Verdict.IMPROVED)

    @property
    def leans_to_a_loss(self) -> bool:
        """By a standard error. With less, as many questions again would hardly ever raise an alarm."""
        return float(self.gains.mean()) < -float(self.gains.std()) / math.sqrt(self.gains.size)

    def with_margin(self, margin: float) -> "Look":
        return Look(self.pairs, margin, self._alpha, self._acceptable)

    def delta(self, suite: str, *, added: bool = False) -> Delta:
        """Added questions always decide, since the suite's own showed that stock has something to lose."""
        pairs, metric = self.pairs, self.pairs.metric
        sign = 1 if metric.higher_is_better else -1
        # Adding zero turns -0.0 into 0.0.
        low, high = sorted(sign * end + 0.0 for end in self._interval) if self._interval else (None, None)
        too_low = not added and self.bounded and pairs.before.too_low(metric, self.margin)
        note = self._what_would_decide() if self.verdict is Verdict.UNDECIDED else None
        return Delta(
            suite=suite,
            metric=metric.name,
            primary=metric.primary,
            before=float(pairs.before.means[pairs.both].mean()),
            after=float(pairs.after.means[pairs.both].mean()),
            delta=sign * float(self.gains.mean()) + 0.0,
            low=low,
            high=high,
            p_value=None if self._too_few else self._method.p_value(self.gains),
            n=self.gains.size,
            worse=int((self.gains < 0).sum()),
            better=int((self.gains > 0).sum()),
            verdict=self.verdict,
            higher_is_better=metric.higher_is_better,
            unit="fraction" if self.bounded else "value" if metric.tolerance is None else metric.unit,
            margin=self.margin,
            acceptable=self._acceptable,
            confidence=1 - self._alpha,
            passes_before=pairs.before.count,
            passes_after=pairs.after.count,
            missing=pairs.missing - pairs.missing_elsewhere,
            informational=too_low,
            detectable=self._detectable(),
            note=TOO_LOW if too_low else note,
        )

    @cached_property
    def _interval(self) -> tuple[float, float] | None:
        return None if self._too_few else self._method.interval(self.gains, self._alpha)

    def _survives_failures(self) -> bool:
        pairs = self.pairs
        if not (pairs.missing or pairs.before.failures_pass or pairs.after.failures_pass):
            return True
        # Without bounds, what is missing could be a loss of any size.
        return self.bounded and bounded.interval(pairs.gains_at_worst, self._alpha)[0] >= -self.margin

    def _detectable(self) -> float | None:
        loss = None if self._too_few else self._method.detectable(self.gains, self._alpha, POWER)
        return None if loss is None else loss + self._forgiven

    def _what_would_decide(self) -> str:
        if self._interval is None:
            return f"It takes at least {unbounded.FEWEST} questions to bound this metric."
        if self._interval[0] >= -self.margin:
            return "The failed requests could hide a loss beyond the margin. A run without them would decide."
        if not self.margin:
            return "This metric is not between 0 and 1 and has no tolerance, so no margin applies to it."
        # An acceptable loss is told from the one that was seen, not from none.
        gap = abs(self.margin + float(self.gains.mean())) if self._acceptable else self.margin
        if gap < self.margin * _TOO_CLOSE:
            return "The loss is so close to the acceptable one that more questions would hardly decide it."
        questions = self._method.needed(self.gains, self._alpha, POWER, gap)
        # What was just seen did not suffice, whatever was to be expected.
        enough = _rounded_up(max(questions, 2 * self.gains.size))
        noise = sum(arm.noise() / arm.count for arm in (self.pairs.before, self.pairs.after))
        passes = " More passes would help too." if noise > self.gains.var() / 2 else ""
        return f"About {enough:,} questions would probably decide it.{passes}"


def _rounded_up(count: float) -> int:
    """To two digits, since an estimate has no more."""
    step: int = 10 ** max(len(str(math.ceil(count))) - 2, 0)
    return math.ceil(count / step) * step
