"""Whether added questions can stand for a suite's own, when they come from another split.

A model may find them easier or know them by heart. A fault then costs less on them, and they would clear it.
"""

import math

import numpy as np

from twinrun.statistics.pairs import Pairs

# Stock's odds of a right answer on the added questions, over those on the suite's own. The first limit is for
# the estimate. The second is for its 95% bound, so that too few questions do not pass for equally hard ones.
_ODDS, _ODDS_AT_WORST, _Z = 1.25, 2.0, 1.645


def easier(added: Pairs, own: Pairs) -> bool:
    ratio, error = _log_odds_ratio(added, own)
    return ratio > max(math.log(_ODDS), _Z * error)


def as_hard(added: Pairs, own: Pairs) -> bool:
    """It has to be shown, so this is less than "not easier"."""
    ratio, error = _log_odds_ratio(added, own)
    return ratio <= math.log(_ODDS) and ratio + _Z * error <= math.log(_ODDS_AT_WORST)


def sensitivity(added: Pairs, own: Pairs) -> float:
    """The share of a loss on the suite's own questions that the added ones can be relied on to show.

    A fault takes borderline answers, which are those that change between the arms, or takes any right answer.
    """
    amounts = ((_changing(added), _changing(own)), (_right(added), _right(own)))
    return min(there / here if there < here else 1.0 for there, here in amounts)


def _log_odds_ratio(added: Pairs, own: Pairs) -> tuple[float, float]:
    """With its standard error. Half an answer in each cell keeps both finite."""
    shares = [(_right(pairs), int(pairs.both.sum())) for pairs in (added, own)]
    cells = np.array([[share * n, (1 - share) * n] for share, n in shares]) + 0.5
    odds = cells[:, 0] / cells[:, 1]
    return math.log(odds[0] / odds[1]), math.sqrt((1 / cells).sum())


def _right(pairs: Pairs) -> float:
    score = float(pairs.before.means[pairs.both].mean())
    return score if pairs.metric.higher_is_better else 1 - score


def _changing(pairs: Pairs) -> float:
    """The share of answers that differ between one pass of each arm, however many passes there were."""
    within = sum(np.nanvar(arm.scores[:, pairs.both], axis=0) for arm in (pairs.before, pairs.after))
    return float(np.mean(np.square(pairs.gains) + within).round(12))
