"""Check the numbers in the scale tensors."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from twinrun.checkpoints.inspection import names
from twinrun.checkpoints.inspection.findings import Findings
from twinrun.checkpoints.inspection.layers import Layer
from twinrun.checkpoints.inspection.schemes import Precision, Scheme
from twinrun.checkpoints.inspection.shards import Tensor

_TYPES: dict[str, Any] = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": ml_dtypes.bfloat16}
# In E4M3 the top bit is the sign, and all of the other bits set is NaN.
_SIGN, _NAN = 0x80, 0x7F
_MAX_GLOBAL_SIZE = 65_536  # more is reported as a wrong shape


class Tally(NamedTuple):
    nan: int
    negative: int
    zero: int


class ScaleValues(NamedTuple):
    """By tensor name."""

    whole: Mapping[str, bytes]
    tallies: Mapping[str, Tally]


ReadScales = Callable[[Sequence[Tensor], Sequence[Tensor]], ScaleValues]
"""Given the tensors that are wanted whole, and those to tally. Nothing else reads past a file's header."""


def read_scales(whole: Sequence[Tensor], tallied: Sequence[Tensor]) -> ScaleValues:
    return ScaleValues(
        {tensor.name: b"".join(tensor.chunks()) for tensor in whole},
        {tensor.name: _tally(tensor) for tensor in tallied},
    )


def check_scales(
    layers: Sequence[Layer],
    scheme: Scheme,
    findings: Findings,
    read: ReadScales,
    of_the_cache: Sequence[Tensor] = (),
) -> None:
    single = [tensor for layer in layers for tensor in (layer.input_scale, layer.global_scale) if tensor]
    single += of_the_cache
    blocks = [layer.block_scales for layer in layers if layer.block_scales]
    whole, tallies = read(
        [tensor for tensor in single if tensor.dtype in _TYPES and 0 < tensor.size <= _MAX_GLOBAL_SIZE],
        [tensor for tensor in blocks if tensor.dtype == "F8_E4M3" or tensor.dtype in _TYPES],
    )
    for tensor in of_the_cache:
        # Unless the checkpoint declares such a cache, only --kv-cache-dtype makes vLLM read them.
        _check_global(
            tensor, whole, findings, certain=scheme.kv_cache and not names.in_side_model(tensor.name)
        )
    fused: defaultdict[str, dict[float, str]] = defaultdict(dict)
    for layer in layers:
        if layer.block_scales and layer.block_scales.name in tallies:
            _check_blocks(layer.block_scales, tallies[layer.block_scales.name], findings)
        if layer.input_scale and scheme.precision(layer.name) is not Precision.W4A16:
            _check_global(layer.input_scale, whole, findings)
        if layer.global_scale and (value := _check_global(layer.global_scale, whole, findings)):
            fused[names.fused(layer.name)][value] = layer.global_scale.name
            # A scale of 1 means a largest weight of 2,688, which no trained model has.
            if value < 1 if scheme.roles.reciprocal else value > 1:
                findings.warn(layer.global_scale.name, "Implies huge weights. Is it the reciprocal?")
    for _, *others in (scales.values() for scales in fused.values()):
        if others:
            message = "Differs among layers that vLLM fuses and gives one scale, which costs accuracy."
            findings.warn(others[0], message)


def _check_global(
    tensor: Tensor, whole: Mapping[str, bytes], findings: Findings, *, certain: bool = True
) -> float | None:
    """Its largest value, when all are sound."""
    if tensor.name not in whole:
        return None
    values = _floats(whole[tensor.name], tensor.dtype)
    wrong = np.flatnonzero(~(np.isfinite(values) & (values > 0)))
    if not wrong.size:
        return float(values.max())
    value = values[wrong[0]]
    what = "NaN" if np.isnan(value) else "zero" if value == 0 else f"{value:g}"
    where = f" at index {wrong[0]}" if values.size > 1 else ""
    findings.add(tensor.name, f"Is {what}{where}, but a scale is finite and above zero.", certain=certain)
    return None


def _check_blocks(tensor: Tensor, tally: Tally, findings: Findings) -> None:
    nan, negative, zero = tally
    if nan:
        findings.problem(tensor.name, f"Has NaN in {nan:,} of {tensor.size:,} block scales.")
    if negative:
        findings.problem(tensor.name, f"Is negative in {negative:,} of {tensor.size:,} block scales.")
    if zero == tensor.size:
        findings.problem(tensor.name, "Is zero throughout, which erases the layer.")
    elif zero:
        findings.warn(tensor.name, "Has some zero block scales, which is right only where weights are tiny.")


def _tally(tensor: Tensor) -> Tally:
    return Tally(*sum((_count(chunk, tensor.dtype) for chunk in tensor.chunks()), np.zeros(3, int)))


def _count(chunk: bytes, dtype: str) -> NDArray[Any]:
    """How many scales are NaN, negative and zero. FP8 is judged by its bits, which is many times quicker."""
    if dtype == "F8_E4M3":
        codes = np.frombuffer(chunk, np.uint8)
        magnitude = codes & _NAN
        masks = magnitude == _NAN, (codes > _SIGN) & (magnitude != _NAN), magnitude == 0
    else:
        values = _floats(chunk, dtype)
        masks = ~np.isfinite(values), values < 0, values == 0
    return np.array([np.count_nonzero(mask) for mask in masks])


def _floats(data: bytes, dtype: str) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):
        return np.frombuffer(data, _TYPES[dtype]).astype(np.float64)
