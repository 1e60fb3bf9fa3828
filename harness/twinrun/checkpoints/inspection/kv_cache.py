"""Check the scales of a quantized KV cache."""

import re
from collections.abc import Mapping

from twinrun.checkpoints.inspection import names
from twinrun.checkpoints.inspection.findings import Findings
from twinrun.checkpoints.inspection.shards import Tensor

# Early exports have one `kv_scale` for both, or call them the projections' `output_scale`.
_SCALE = re.compile(r"\.(?:(k|v|kv)_scale|([kv])_proj\.output_scale)$")
_PROJECTION = re.compile(r"\.([kv])_proj\.weight(?:_packed)?$")


def kv_scales(tensors: Mapping[str, Tensor]) -> list[Tensor]:
    return [tensor for name, tensor in tensors.items() if _SCALE.search(name)]


def check_kv_scales_present(
    tensors: Mapping[str, Tensor], config: Mapping[str, object], findings: Findings
) -> None:
    """For a checkpoint that declares such a cache, which vLLM then turns on by itself."""
    found = ((name, _SCALE.search(name)) for name in tensors)
    stored = {(names.block(name), side) for name, scale in found if scale for side in scale[1] or scale[2]}
    if not stored:
        message = "Declares a quantized KV cache, but no k_scale or v_scale is stored, so vLLM uses 1.0."
        findings.warn("config.json", message)
        return
    for name in tensors:
        side = _PROJECTION.search(name)
        if side and names.always_loaded(name, config) and (names.block(name), side[1]) not in stored:
            findings.warn(name, "Has no scale for the KV cache, though others do, so vLLM uses a guess.")
