"""Exact tests on how many of an arm's clips are damaged. The clip is the unit."""

import itertools
from dataclasses import dataclass

from scipy import special

from twinrun.statistics.counts import more_often

CLIPS = 32
"""An arm's clips, unless the suite has a `limit`."""

# The rest of the false-alarm budget is for the paired test of the clips' quality.
_SHARE = 0.5
# An exact test on a few dozen clips spends far less than its share, which leaves room for this.
_FAINT_SHARE = 0.1


@dataclass(frozen=True)
class Tally:
    damaged: int
    clips: int


def decays(arm: Tally, other: Tally | None = None, *, false_alarm_rate: float, alpha: float) -> bool:
    """Whether more clips are damaged than the judge's false alarms explain, and than on the other arm.

    `alpha` is the run's. Alone the test is binomial, and against another arm it is also Fisher's. The same
    prompt and seed need not give the same audio, so pairing the counts would only cost power.
    """
    if arm.damaged < 2 or special.bdtrc(arm.damaged - 1, arm.clips, false_alarm_rate) > _SHARE * alpha:
        return False
    return other is None or _exceeds(arm, other, alpha)


def leans(arm: Tally, other: Tally, alpha: float) -> bool:
    """For signs that sound speech has too, at a rate that only the other arm can tell."""
    return more_often(arm.damaged, arm.clips, other.damaged, other.clips, alpha=_FAINT_SHARE * alpha)


def fewest(alpha: float) -> int:
    """The clips that an arm needs before even all against none can decide."""
    return next(n for n in itertools.count(2) if _exceeds(Tally(n, n), Tally(0, n), alpha))


def _exceeds(arm: Tally, other: Tally, alpha: float) -> bool:
    return more_often(arm.damaged, arm.clips, other.damaged, other.clips, alpha=_SHARE * alpha)
