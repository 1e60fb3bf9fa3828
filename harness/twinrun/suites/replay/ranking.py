"""Rank another checkpoint's modules by the error that each adds to the residual stream.

A module's own error says little, since a format rounds every matrix by about the same share. What differs is
how much of the stream is made by the branch that the module is in, such as one layer's attention.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from twinrun.records.numerics import RankedModule
from twinrun.suites.replay.readings import Tensor

_PLACE = re.compile(r"(?P<layer>.*?\.\d+)(?P<branch>\.[^.]+)?(?:\..*)?")


def ranking(tensors: Mapping[str, Tensor], beyond_rounding: Collection[str]) -> list[RankedModule]:
    """`tensors` are in the order of the forward pass, and `beyond_rounding` has names of some."""
    errors: dict[str, float] = {}
    for name in beyond_rounding:
        module, overall = tensors[name].module, tensors[name].worst.get("overall_gain")
        errors[module] = max(errors.get(module, 0), overall.error if overall else 0)
    shares = _shares(tensors)
    ranked = (
        RankedModule(name=module, error=error, added=round(error * shares.get(_place(module), 1), 6))
        for module, error in errors.items()
    )
    return sorted(ranked, key=lambda module: -module.added)


def _shares(tensors: Mapping[str, Tensor]) -> dict[tuple[str, str], float]:
    """By layer and branch, the size of the branch's result against the stream that it has been added to."""
    streams: defaultdict[str, list[float]] = defaultdict(list)
    results: dict[tuple[str, str], float] = {}
    for name, tensor in tensors.items():
        layer, branch = _place(tensor.module)
        if layer and name.rpartition(" ")[2].startswith("out"):
            if branch:
                # The last is the branch's own, or that of its last child where it fills a buffer.
                results[layer, branch] = tensor.norm
            else:
                streams[layer].append(tensor.norm)
    last = dict(results.keys())
    shares = {}
    for (layer, branch), norm in results.items():
        # Most layers return their last branch's result beside the stream, and leave the sum to the next.
        parts = streams[layer] if branch == last[layer] else streams[layer][-1:]
        if stream := math.hypot(*parts):
            shares[layer, branch] = min(norm / stream, 1)
    return shares


def _place(module: str) -> tuple[str, str]:
    found = _PLACE.fullmatch(module)
    return (found["layer"], found["branch"] or "") if found else ("", "")
