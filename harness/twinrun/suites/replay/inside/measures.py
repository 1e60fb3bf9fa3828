"""How far an arm's tensors are from stock's. Each row is first divided by the norm of stock's."""

from __future__ import annotations

import math
from typing import Any

import torch

# Stands for a result that is not finite where stock's is, or not zero where stock's whole row is.
_HUGE = 1000.0
_TINY = 1e-20
# In average columns.
_HEAVIEST = 4
# A quantizer that rounds otherwise leaves more than this in some row, beside that row's gain.
_QUIET = 2**-6
NAMES = ("gain", "error", "channel", "undirected", "row_gain", "row_error")


def of_kept(stocks: Any, own: Any) -> tuple[Any, Any]:
    """Both are [tensors, rows, width]. Gives each tensor's `NAMES`, and its sums for `Tally.add_channels`."""
    gap = torch.where(stocks.isfinite(), own - stocks, 0.0)
    stocks = stocks.nan_to_num(0.0, 0.0, 0.0)
    norms = torch.linalg.vector_norm(stocks, dim=2, keepdim=True).clamp_min(_TINY)
    stocks, gap = stocks / norms, _bounded(gap / norms)
    products, squares, energies = stocks * gap, gap.square(), stocks.square().sum(1)
    gains, errors = products.sum(2), squares.sum(2)
    # A column that stock leaves near zero is held to the size of an average one.
    channels = squares.sum(1) / energies.clamp_min(stocks.shape[1] / stocks.shape[2])
    by_row = (errors - gains.square()).clamp_min(0).sqrt(), gains, errors.sqrt()
    sizes = errors.mean(1).sqrt(), channels.amax(1).sqrt(), *(each.abs().amax(1) for each in by_row)
    gain, broad = gains.mean(1), _broad_gain(stocks, gap)
    measured = torch.stack([torch.where(broad.abs() < gain.abs() / 2, broad, gain), *sizes], dim=1)
    return measured, torch.stack([products.sum(1), energies, gap.sum(1)], dim=1).cpu()


def _broad_gain(stocks: Any, gap: Any) -> Any:
    """With no column weighing much. One can hold nearly all of a row, and round the same way in every row."""
    weights = stocks * (_HEAVIEST / stocks.shape[2] / stocks.square().clamp_min(_TINY)).clamp_max(1)
    return ((weights * gap).sum(2) / (weights * stocks).sum(2).clamp_min(_TINY)).mean(1)


def of_sketches(stocks: Any, own: Any) -> Any:
    """Both are [tensors, rows, 1 + projections]. The result has the last two of `NAMES`."""
    gap = _bounded(torch.where(stocks.isfinite(), (own - stocks) / stocks[..., :1].clamp_min(_TINY), 0.0))
    return torch.stack([gap[..., 0].abs().amax(1), gap[..., 1:].square().mean(2).amax(1).sqrt()], dim=1)


def log_norms(stocks: Any) -> Any:
    """Each tensor's mean over its rows. A text's first token has a huge one, which a logarithm tames."""
    norms = torch.linalg.vector_norm(stocks.nan_to_num(0.0, 0.0, 0.0), dim=2)
    return norms.clamp(_TINY, 1 / _TINY).log().mean(1)


def _bounded(gap: Any) -> Any:
    return gap.nan_to_num(_HUGE).clamp(-_HUGE, _HUGE)


class Tally:
    """One tensor of one module, over all steps."""

    def __init__(self) -> None:
        self._rows, self._gain, self._squares, self._log_norms = 0, 0.0, 0.0, 0.0
        self._worst: dict[str, tuple[float, float, float, str]] = {}
        self._channels: dict[int, Any] = {}
        """By width, since a module may be called with several."""
        self._lone: list[tuple[float, float, str]] = []
        """The steps of one row. Their gains count together, since one rounding can make any one of them."""

    def add(self, step: str, rows: int, measured: list[float]) -> None:
        """`measured` has the log of the norm, and then each of `NAMES`."""
        log_norm, gain, error, *others = measured
        self._log_norms += rows * log_norm
        self._rows += rows
        self._gain += rows * gain
        self._squares += rows * error**2
        if rows == 1:
            self._lone.append((gain, error, step))
        for name, size in zip(NAMES, (_steady(gain, rows) if rows > 1 else 0, error, *others)):
            self._note(name, size, gain, error, step)

    def _note(self, name: str, size: float, gain: float, error: float, step: str) -> None:
        if size > self._worst.get(name, (0.0,))[0]:
            self._worst[name] = size, gain, error, step

    def add_channels(self, sums: Any) -> None:
        self._channels[sums.shape[1]] = sums + self._channels.get(sums.shape[1], 0)

    def _lasting(self) -> dict[str, float]:
        """Four-bit activations give a large error, but no gain or offset that lasts over all rows."""
        gains, offsets = [0.0], [0.0]
        for width, (products, energies, gaps) in self._channels.items():
            gains.append(float((products / energies.clamp_min(self._rows / width)).abs().max()))
            offsets.append(float(torch.linalg.vector_norm(gaps)) / self._rows)
        return {"channel_gain": max(gains), "offset": max(offsets)}

    def norm(self) -> float:
        return float(f"{math.exp(self._log_norms / self._rows):.3g}")

    def summary(self) -> dict[str, list[Any]]:
        """Each measure at its worst, with that step's gain, error and name. Empty if no bit differs."""
        if not self._worst:
            return {}
        if lone := self._lone:
            size = _steady(sum(each[0] for each in lone) / len(lone), len(lone))
            self._note("gain", size, *max(lone, key=lambda each: abs(each[0])))
        gain, error = self._gain / self._rows, math.sqrt(self._squares / self._rows)
        overall = {"overall_gain": _steady(gain, self._rows), **self._lasting()}
        found = {name: (size, gain, error, "") for name, size in overall.items()} | self._worst
        if found.pop("undirected", (0.0,))[0] < _QUIET and "row_gain" in found:
            found["row_scale"] = found["row_gain"]
        return {name: [*(float(f"{each:.3g}") for each in at[:3]), at[3]] for name, at in found.items()}


def _steady(gain: float, rows: int) -> float:
    """The gain of a few rows counts for less, since one rounding of a large channel can make it."""
    return abs(gain) / (1 + 2 / math.sqrt(rows))
