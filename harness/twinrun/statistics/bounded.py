"""The mean of paired gains that lie between -1 and 1.

This is a score test: a mean is judged by the variance of the likeliest distribution that has that mean,
which may put weight on a whole question lost or won though none was seen. So a small run in which nothing
flipped still has a wide interval. With one pass of right-or-wrong answers it is McNemar's test and Tango's
interval (Statistics in Medicine 17, 1998).

That distribution weights a gain g by 1 / (1 + tilt * (g - mean)), as in empirical likelihood, and the
statistic reduces to z^2 = n * tilt * (observed mean - mean).
"""

import math

import numpy as np
from scipy import optimize, special

from twinrun.statistics.pairs import Floats

# Keeps the search off the point where a wholly lost question would get infinite weight.
_INSIDE = 1e-9


def interval(gains: Floats, alpha: float) -> tuple[float, float]:
    """Each end is wrong with chance `alpha`."""
    low, high = _lower_bound(gains, alpha), -_lower_bound(-gains, alpha)
    # When few questions differ, the exact test is the stricter one, and it has the last word on zero.
    if (low > 0 or high < 0) and p_value(gains) > alpha:
        return min(low, 0.0), max(high, 0.0)
    return low, high


def p_value(gains: Floats) -> float:
    """One-sided, against no change, in the direction of the mean."""
    changed = gains[gains != 0]
    if not changed.size:
        return 1.0
    if (np.abs(changed) == 1).all():
        rarer = min(int((changed > 0).sum()), int((changed < 0).sum()))
        return float(special.bdtr(rarer, changed.size, 0.5))
    values, counts = _tally(changed if changed.sum() > 0 else -changed)
    total = _balance(values, counts, 0.0)
    if total <= 0:
        return 0.5
    tilt = 1 - _INSIDE
    if _balance(values, counts, tilt) < 0:
        tilt = optimize.brentq(lambda guess: _balance(values, counts, guess), 0, tilt)
    return float(special.ndtr(-math.sqrt(tilt * total)))


def detectable(gains: Floats, alpha: float, power: float) -> float | None:
    """The smallest share of questions whose outright loss would be caught, on top of this much noise."""
    n = gains.size
    if 0.5**n > alpha:
        return None
    # Solves n * loss^2 = k * (variance + loss * (1 - loss)).
    k = _z_squared(alpha, power)
    return min((k + math.sqrt(k * k + 4 * (n + k) * k * float(gains.var()))) / (2 * (n + k)), 1.0)


def needed(gains: Floats, alpha: float, power: float, margin: float) -> float:
    """How many questions would rule out the margin, if nothing changed but the noise stayed."""
    return max(_z_squared(alpha, power) * float(gains.var()) / margin, _z_squared(alpha, 0.5)) / margin


def _z_squared(alpha: float, power: float) -> float:
    return float(special.ndtri(power) - special.ndtri(alpha)) ** 2


def _lower_bound(gains: Floats, alpha: float) -> float:
    values, counts = _tally(gains)
    n, z_squared = gains.size, _z_squared(alpha, 0.5)
    mean = float(values @ counts) / n
    room = 1 + mean
    if room < _INSIDE:
        return -1.0

    def excess(gap: float) -> float:
        return _balance(values - (mean - gap), counts, z_squared / (n * gap))

    # The gap at which unseen, wholly lost questions would alone account for the difference.
    least = room * z_squared / (n + z_squared) * (1 + _INSIDE)
    gap = least if excess(least) >= 0 else optimize.brentq(excess, least, room)
    # Winning every question proves exactly this much, which is less than z claims for a handful of them.
    return min(mean - gap, 2 * math.pow(alpha, 1 / n) - 1)


def _tally(gains: Floats) -> tuple[Floats, Floats]:
    values, counts = np.unique(gains, return_counts=True)
    return values, counts.astype(np.float64)


def _balance(offsets: Floats, counts: Floats, tilt: float) -> float:
    """Zero at the tilt that moves the mean of the offsets to zero, and positive below it."""
    return float(counts @ (offsets / (1 + tilt * offsets)))
