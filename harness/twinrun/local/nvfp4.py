"""Round weights to NVFP4, and save them in ModelOpt's layout."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

Tensors = dict[str, NDArray[Any]]

_BLOCK = 16
_ALGORITHM = {"quant_algo": "NVFP4", "group_size": _BLOCK}
_LARGEST_VALUE = 6.0  # E2M1
_LARGEST_SCALE = 448.0  # E4M3
# vLLM fuses each of these groups into one layer, which has a single global scale.
_FUSED = (r"\b[qkv]_proj$", r"\b(gate|up)_proj$", r"\bw[13]$")


def quantize(tensors: Tensors, layers: Sequence[str]) -> Tensors:
    """Replace the `weight` of each of `layers` with packed values and their scales."""
    peaks: dict[str, float] = {}
    for layer in layers:
        weight = tensors[f"{layer}.weight"].astype(np.float32)
        if weight.ndim != 2 or weight.shape[1] % _BLOCK or not np.isfinite(weight).all():
            raise ValueError(f"{layer} is not a finite matrix whose rows are a multiple of {_BLOCK} long")
        peaks[_group(layer)] = max(peaks.get(_group(layer), 0.0), float(np.abs(weight).max()))
    result = dict(tensors)
    for layer in layers:
        parts = _quantize_weight(tensors[f"{layer}.weight"], peaks[_group(layer)])
        result |= {f"{layer}.{role}": tensor for role, tensor in parts.items()}
    return result


def save(folder: Path, config: Mapping[str, Any], tensors: Tensors, ignore: Sequence[str]) -> None:
    """`ignore` names the linear layers that are not quantized, as vLLM matches them."""
    _write(folder, config, tensors, {**_ALGORITHM, "ignore": ignore})


def save_mixed(folder: Path, config: Mapping[str, Any], tensors: Tensors, layers: Sequence[str]) -> None:
    """The mixed-precision form, which names the layers that are quantized."""
    listed = dict.fromkeys(layers, _ALGORITHM)
    _write(folder, config, tensors, {"quant_algo": "MIXED_PRECISION", "quantized_layers": listed})


def _write(folder: Path, config: Mapping[str, Any], tensors: Tensors, scheme: Mapping[str, Any]) -> None:
    scheme = {"quant_method": "modelopt", **scheme}
    (folder / "config.json").write_text(json.dumps({**config, "quantization_config": scheme}, indent=2))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def _group(layer: str) -> str:
    for pattern in _FUSED:
        if match := re.search(pattern, layer):
            return layer[: match.start()] + pattern
    return layer


def _quantize_weight(weight: NDArray[Any], peak: float) -> Tensors:
    rows = len(weight)
    blocks = weight.astype(np.float32).reshape(rows, -1, _BLOCK)
    global_scale = np.float32(peak / (_LARGEST_VALUE * _LARGEST_SCALE)) or np.float32(1)
    wanted = np.abs(blocks).max(axis=-1) / (_LARGEST_VALUE * global_scale)
    scales = np.minimum(wanted, _LARGEST_SCALE).astype(ml_dtypes.float8_e4m3fn)
    steps = (scales.astype(np.float32) * global_scale)[..., None]
    values = np.divide(blocks, steps, out=np.zeros_like(blocks), where=steps > 0)
    rounded = values.clip(-_LARGEST_VALUE, _LARGEST_VALUE).astype(ml_dtypes.float4_e2m1fn)
    codes = rounded.view(np.uint8).reshape(rows, -1)
    return {
        "weight": codes[:, 0::2] | codes[:, 1::2] << 4,
        "weight_scale": scales,
        "weight_scale_2": np.array(global_scale),
        # The layout requires it. It is not calibrated, and a weight-only kernel never reads it.
        "input_scale": np.array(1, np.float32),
    }
