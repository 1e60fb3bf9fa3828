"""What is kept of a tensor: a few whole rows, and a sketch of every row.

Both arms then overwrite each other row with one of the kept ones. So after can be given exactly what
stock had, in every row, and a recording does not grow with the length of a prompt.

These run for a thousand tensors in each step, so on a GPU the number of calls into torch sets their time.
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
    if rows.shape[0] <= count:
        return _flat(rows).clone(memory_format=torch.contiguous_format)
    return _flat(rows.index_select(0, _pieces(rows.shape[0], count, rows.device)[0]))


def sketch(rows: Any, centre: bool) -> Any:
    """Each row's norm, and its sums under random signs."""
    if rows.numel() > CHUNK and rows.shape[0] > 1:
        parts = rows.split(max(1, CHUNK // rows.shape[1:].numel()))
        return torch.cat([sketch(part, centre) for part in parts])
    flat = centred(_flat(rows).float()) if centre else _flat(rows).float()
    sums = torch.mm(flat, _signs(flat.shape[1], rows.device))
    torch.linalg.vector_norm(flat, dim=1, out=sums.select(1, 0))
    return sums


def overwrite(rows: Any, stocks: Any) -> None:
    if stocks.dtype != rows.dtype or stocks.shape[1:] != rows.shape[1:]:
        stocks = stocks.to(rows.dtype).view(len(stocks), *rows.shape[1:])
    torch.index_select(stocks, 0, _pieces(rows.shape[0], stocks.shape[0], rows.device)[1], out=rows)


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


def _flat(rows: Any) -> Any:
    return rows.flatten(1) if rows.dim() > 2 else rows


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
    """Behind a column that makes room for the norm."""
    signs = (_random(width, PROJECTIONS) < 0.5).float() * 2 - 1
    return torch.nn.functional.pad(signs, (1, 0)).to(device)


@functools.cache
def _last_bits(shape: tuple[int, ...], wide: bool, device: Any) -> Any:
    chosen = _random(*shape) < _NUDGED_SHARE
    return (chosen.int() << 16 if wide else chosen.short()).to(device)
