"""Two mean scores whose questions cannot be paired: Newcombe's interval, and the pooled z test.

A score between 0 and 1 varies no more than a right-or-wrong one with the same mean, so both hold for it too.
"""

import math
from dataclasses import dataclass

from scipy import special

from twinrun.records.deltas import Delta, Metric
from twinrun.records.verdicts import Verdict
from twinrun.statistics.looks import POWER, TOO_LOW
from twinrun.statistics.pairs import too_low
from twinrun.statistics.rule import Rule


@dataclass(frozen=True)
class Total:
    mean: float
    """Between 0 and 1."""
    n: int


def unpaired(suite: str, metric: Metric, before: Total, after: Total, rule: Rule) -> Delta:
    z = -float(special.ndtri(rule.alpha))
    change = after.mean - before.mean
    (before_down, before_up), (after_down, after_up) = _wilson(before, z), _wilson(after, z)
    low, high = change - math.hypot(after_down, before_up), change + math.hypot(after_up, before_down)
    least, most = (low, high) if metric.higher_is_better else (-high, -low)
    margin, acceptable = rule.margin_for(metric, before.mean), rule.accepts_a_loss_of(metric)
    forgiven = margin if acceptable else 0.0
    if most < -forgiven:
        verdict = Verdict.REGRESSED
    elif least < -margin:
        verdict = Verdict.UNDECIDED
    else:
        verdict = Verdict.IMPROVED if least > 0 else Verdict.NO_HARM
    pooled = (before.mean * before.n + after.mean * after.n) / (before.n + after.n)
    error = math.sqrt(max(pooled * (1 - pooled), 0) * (1 / before.n + 1 / after.n))
    nothing_to_lose = too_low(before.mean, metric, margin)
    note = (
        "Pairing the answers question by question might decide it." if verdict is Verdict.UNDECIDED else None
    )
    return Delta(
        suite=suite,
        metric=metric.name,
        primary=metric.primary,
        before=before.mean,
        after=after.mean,
        delta=change,
        low=low,
        high=high,
        p_value=float(special.ndtr(-abs(change) / error)) if error else 1.0,
        n=min(before.n, after.n),
        worse=None,
        better=None,
        verdict=verdict,
        higher_is_better=metric.higher_is_better,
        margin=margin,
        acceptable=acceptable,
        confidence=1 - rule.alpha,
        informational=nothing_to_lose,
        detectable=min((high - low) / 2 * (1 + float(special.ndtri(POWER)) / z) + forgiven, 1.0),
        note=TOO_LOW if nothing_to_lose else note,
    )


def _wilson(total: Total, z: float) -> tuple[float, float]:
    """How far Wilson's interval reaches below the mean, and above it."""
    mean, prior = total.mean, z * z / total.n
    shift = prior * (0.5 - mean) / (1 + prior)
    reach = math.sqrt(prior * (mean * (1 - mean) + prior / 4)) / (1 + prior)
    return reach - shift, reach + shift
