"""The mean of paired gains that have no bounds, such as nats a token: Student's t, widened for skew."""

import math

import numpy as np
from scipy import special

from twinrun.statistics.pairs import Floats

# Fewer say too little about their own spread, and may show none at all by chance.
FEWEST = 5


def interval(gains: Floats, alpha: float) -> tuple[float, float]:
    mean, error, t = float(gains.mean()), _standard_error(gains), _quantile(gains, 1 - alpha)
    if error == 0:
        return mean, mean
    # Student's interval is too short on the side of a long tail. The first Cornish-Fisher term makes up
    # for that; the other side is left as it is, so that an outlier can never sharpen a verdict.
    skew = float(np.mean(((gains - mean) / gains.std()) ** 3))
    shift = skew * (2 * t * t + 1) / (6 * math.sqrt(gains.size))
    return mean - error * (t - min(shift, 0)), mean + error * (t + max(shift, 0))


def p_value(gains: Floats) -> float:
    """One-sided, against no change, in the direction of the mean."""
    mean, error = abs(float(gains.mean())), _standard_error(gains)
    if error == 0:
        # No spread gives no t, so this is the sign test.
        return 0.5**gains.size if mean else 1.0
    return float(special.stdtr(gains.size - 1, -mean / error))


def detectable(gains: Floats, alpha: float, power: float) -> float:
    """The smallest loss, past any tolerance, that would be caught."""
    return _standard_error(gains) * (_quantile(gains, 1 - alpha) + _quantile(gains, power))


def needed(gains: Floats, alpha: float, power: float, margin: float) -> float:
    """How many questions would rule out the margin, if nothing changed but the noise stayed."""
    return gains.size * (detectable(gains, alpha, power) / margin) ** 2


def _standard_error(gains: Floats) -> float:
    return float(gains.std(ddof=1)) / math.sqrt(gains.size) if np.ptp(gains) else 0.0


def _quantile(gains: Floats, level: float) -> float:
    return float(special.stdtrit(gains.size - 1, level))
