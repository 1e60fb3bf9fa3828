"""The file that holds one step of one rank, and the shelf's folders of such files."""

from __future__ import annotations

import json
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from .rows import CHUNK
from .taps import Tap

# Another run may be making a recording of its own, or be about to compare with it.
_SPARED_S = 1800


class Seen(NamedTuple):
    tap: Tap
    kept: Any
    sketch: Any
    """None where every row is kept."""


class Tape:
    def __init__(self, file: Path, device: Any) -> None:
        with safe_open(file, "pt", device=str(device)) as opened:
            names, about = opened.keys(), json.loads(opened.metadata()["about"])
            parts = {name: opened.get_tensor(name).unbind() for name in names}
        self.asked = about["asked"]
        self.by_tap: dict[Tap, tuple[Any, ...]] = {
            Tap(*tap): (place, *(at and parts[at[0]][at[1]] for at in where))
            for place, (tap, *where) in enumerate(about["taps"])
        }
        """Each tap's place in the step, its kept rows and its sketch."""


def write(file: Path, asked: Any, seen: Sequence[Seen]) -> int:
    """Gives the bytes that one more kept row would have taken."""
    parts: dict[str, Any] = {}
    kept = _gathered([each.kept for each in seen], parts)
    a_row = sum(part.nbytes // part.shape[1] for part in parts.values())
    sketches = _gathered([each.sketch for each in seen], parts)
    taps = [[each.tap, kept[at], sketches.get(at)] for at, each in enumerate(seen)]
    file.parent.mkdir(parents=True, exist_ok=True)
    save_file(parts, file, {"about": json.dumps({"asked": asked, "taps": taps})})
    file.chmod(0o644)
    return int(a_row)


def alike(tensors: Sequence[Any], kind: Callable[[int], Hashable] = lambda at: None) -> Iterator[list[int]]:
    """The places of tensors that can be stacked, in batches of a bounded size. None is left out."""
    places = defaultdict(list)
    for at, tensor in enumerate(tensors):
        if tensor is not None:
            places[tensor.shape, tensor.dtype, kind(at)].append(at)
    for (shape, *_), same in places.items():
        size = max(1, CHUNK // shape.numel())
        yield from (same[start : start + size] for start in range(0, len(same), size))


def _gathered(tensors: Sequence[Any], parts: dict[str, Any]) -> dict[int, tuple[str, int]]:
    """Add them to `parts`, and say where each lies. Most inputs were outputs, and are stored once."""
    where = {}
    for places in alike(tensors):
        stack, name = torch.stack([tensors[at] for at in places]), str(len(parts))
        sums, firsts = _checksums(stack), dict[int, int]()
        for at, checksum in enumerate(sums):
            firsts.setdefault(checksum, at)
        order = {checksum: number for number, checksum in enumerate(firsts)}
        parts[name] = stack[list(firsts.values())].cpu()
        where.update({place: (name, order[checksum]) for place, checksum in zip(places, sums)})
    return where


def _checksums(stack: Any) -> list[int]:
    bits = stack.flatten(1).view(torch.int16)
    generator = torch.Generator(bits.device).manual_seed(0)
    weights = torch.randint(2**62, bits.shape[1:], generator=generator, device=bits.device) | 1
    return list((bits * weights).sum(1).tolist())


def recordings(shelf: str) -> Path:
    return Path(os.environ["TWINRUN_SHELF"], shelf)


def finish(recording: Path, rank: int) -> None:
    _mark(recording, rank).touch()
    for other in recording.parent.iterdir() if rank == 0 else ():
        with suppress(OSError):
            if other.stat().st_mtime < time.time() - _SPARED_S:
                shutil.rmtree(other)


def finished(wanted: Path, ranks: int) -> Path | None:
    """That recording, or else the newest that the same stock arm has left on this node."""
    choices = [wanted, *sorted(wanted.parent.glob("*"), reverse=True)]
    return next((each for each in choices if all(_mark(each, rank).exists() for rank in range(ranks))), None)


def _mark(recording: Path, rank: int) -> Path:
    return recording / f"rank-{rank}.done"
