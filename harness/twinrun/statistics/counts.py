"""Whether something happens more often on one arm than on the other: Fisher's exact test."""

import numpy as np
from scipy import special


def more_often(count: int, tries: int, other_count: int, other_tries: int, *, alpha: float) -> bool:
    """Whether `count` in `tries` is beyond noise above the other arm's. Each count is among its tries."""
    total = count + other_count
    # Every way in which all that happened could have fallen to the two arms.
    here = np.arange(max(total - other_tries, 0), min(total, tries) + 1)
    cells = np.array([here, tries - here, total - here, other_tries - total + here])
    chances = special.softmax(-special.gammaln(cells + 1).sum(axis=0))
    return bool(chances[here >= count].sum() <= alpha)
