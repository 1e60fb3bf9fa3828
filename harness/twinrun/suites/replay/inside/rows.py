"""What is kept of a tensor: a few whole rows, and a sketch of every row.

Both arms then overwrite each other row with one of the kept ones. So after can be given exactly what
stock had, in every row, and a recording does not grow with the length of a prompt.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

PROJECTIONS = 4
# An arm's memory is planned to the brim, so no temporary tensor has more elements than this.
CHUNK = 2**24
# So large a share of a quantizer's inputs changes about as many of its results as another kernel would.
_NUDGED_SHARE = 1 / 16


def kept(rows: Any, count: int) -> Any:
    if len(rows) <= count:
        return rows.flatten(1).clone(memory_format=torch.contiguous_format)
    return rows.index_select(0, _pieces(len(rows), count, rows.device)[0]).flatten(1)


def sketch(rows: Any, centre: bool) -> Any:
    """Each row's norm, and its sums under random signs."""
    parts = []
    for part in rows.split(max(1, CHUNK // rows.shape[1:].numel())):
        flat = part.flatten(1).float()
        flat = centred(flat) if centre else flat
        sums = flat @ _signs(flat.shape[1], rows.device)
        parts.append(torch.cat([torch.linalg.vector_norm(flat, dim=1, keepdim=True), sums], dim=1))
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def overwrite(rows: Any, stocks: Any) -> None:
    stocks = stocks.to(rows.dtype).view(len(stocks), *rows.shape[1:])
    torch.index_select(stocks, 0, _pieces(len(rows), len(stocks), rows.device)[1], out=rows)


def nudge(rows: Any) -> None:
    """Move some of the elements by one rounding step of a 16-bit number."""
    wide = rows.element_size() == 4
    bits = rows.view(torch.int32 if wide else torch.int16)
    bits.bitwise_xor_(_last_bits(rows.shape[1:], wide, rows.device))


def centred(logits: Any) -> Any:
    """The offset of logits means nothing, and a word that is ruled out has no finite one."""
    logits = logits.nan_to_num(nan=torch.nan, neginf=0.0)
    return logits - logits.mean(dim=-1, keepdim=True)


def forget() -> None:
    for cached in (_pieces, _signs, _last_bits):
        cached.cache_clear()


@functools.cache
def _pieces(rows: int, count: int, device: Any) -> tuple[Any, Any]:
    """The rows to keep, of which the last row is one, and for each row the kept one that it gets.

    Neighbours get different ones, or a kernel could take one row for another unseen.
    """
    ends = torch.tensor([(piece + 1) * rows // count - 1 for piece in range(count)], device="cpu")
    places = torch.arange(rows, device="cpu")
    pieces = torch.searchsorted(ends, places)
    return ends.to(device), ((pieces + ends[pieces] - places) % count).to(device)


def _random(*shape: int) -> Any:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0), device="cpu", dtype=torch.float32)


@functools.cache
def _signs(width: int, device: Any) -> Any:
    return ((_random(width, PROJECTIONS) < 0.5).float() * 2 - 1).to(device)


@functools.cache
def _last_bits(shape: tuple[int, ...], wide: bool, device: Any) -> Any:
    chosen = _random(*shape) < _NUDGED_SHARE
    return (chosen.int() << 16 if wide else chosen.short()).to(device)
