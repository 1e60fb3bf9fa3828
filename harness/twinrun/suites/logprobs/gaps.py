"""How far apart two readings of the same tokens are. A gap says "numerics changed", not "worse"."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import JsonValue

_FIRST_BAND = 64
_DIGITS = 5


class Reading(NamedTuple):
    logprobs: list[float]
    best: list[int]
    """The likeliest token at each position."""


Pairs = Sequence[tuple[Reading, Reading]]


def size(pairs: Pairs) -> dict[str, JsonValue]:
    _, changes, agreed = _tokens(pairs)
    gaps = np.abs(changes)
    return {
        "tokens": len(gaps),
        "top1_agreement": _plain(agreed.mean()),
        "mean_gap": _plain(gaps.mean()),
        "p99_gap": _plain(np.quantile(gaps, 0.99)),
        "max_gap": _plain(gaps.max()),
    }


def between(pairs: Pairs) -> dict[str, JsonValue]:
    """The size of the gap between before and after, in all and in bands of positions that double."""
    positions, changes, agreed = _tokens(pairs)
    end = int(positions.max()) + 1
    doubling = itertools.takewhile(lambda edge: edge < end, (_FIRST_BAND << n for n in itertools.count()))
    bands: list[JsonValue] = []
    for low, high in itertools.pairwise([1, *doubling, end]):
        inside = (low <= positions) & (positions < high)
        bands.append(
            {
                "positions": f"{low}-{high - 1}",
                "tokens": int(inside.sum()),
                "nll_change": _plain(changes[inside].mean()),
                "mean_gap": _plain(np.abs(changes[inside]).mean()),
                "top1_agreement": _plain(agreed[inside].mean()),
            }
        )
    return {**size(pairs), "by_position": bands}


def _tokens(pairs: Pairs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each token's position, its rise in negative log-likelihood, and whether the likeliest stayed."""
    return (
        np.concatenate([np.arange(len(one.logprobs)) + 1 for one, _ in pairs]),
        np.concatenate([np.subtract(one.logprobs, other.logprobs) for one, other in pairs]),
        np.concatenate([np.equal(one.best, other.best) for one, other in pairs]),
    )


def _plain(value: float | np.floating) -> float:
    return round(float(value), _DIGITS)
