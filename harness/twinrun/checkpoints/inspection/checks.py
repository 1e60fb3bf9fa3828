"""Run every check that applies to a checkpoint."""

from collections import Counter
from pathlib import Path
from typing import Any

from twinrun.checkpoints.inspection.coverage import (
    check_fused,
    check_index,
    check_quantized,
    check_unquantized,
)
from twinrun.checkpoints.inspection.findings import Findings, Inspection
from twinrun.checkpoints.inspection.kv_cache import check_kv_scales_present, kv_scales
from twinrun.checkpoints.inspection.layers import check_experts, check_present, check_shapes, group_layers
from twinrun.checkpoints.inspection.loading import check_draft_head, check_names
from twinrun.checkpoints.inspection.parallel import check_parallel
from twinrun.checkpoints.inspection.scales import ReadScales, check_scales, read_scales
from twinrun.checkpoints.inspection.schemes import COMPRESSED_TENSORS, MODELOPT, Scheme, read_scheme
from twinrun.checkpoints.inspection.shards import Shards, read_object, read_shards
from twinrun.errors import BadInput

_OTHER_WEIGHTS = (".bin", ".pt", ".pth", ".gguf")


def inspect_checkpoint(
    folder: Path, *, tensor_parallel: int = 1, expert_parallel: bool = False, read: ReadScales = read_scales
) -> Inspection:
    """With `expert_parallel`, each rank holds whole experts, so their sizes need not divide."""
    if tensor_parallel < 1:
        raise BadInput(f"The tensor-parallel size must be 1 or more, not {tensor_parallel}.")
    if not folder.is_dir():
        raise BadInput(f"The checkpoint folder {folder} does not exist.")
    findings = Findings()
    try:
        config = read_object(folder / "config.json", findings) or read_object(
            folder / "params.json", findings
        )
        scheme = read_scheme(folder, config, findings)
        shards = read_shards(folder, findings)
        if shards.whole and not shards.tensors:
            return _without_safetensors(folder, scheme, findings)
        check_names(shards.tensors, findings)
        if scheme is None or isinstance(scheme, str):
            return _of_another_format(scheme, shards, findings)
        _check_nvfp4(
            scheme, shards, _language_model(config), tensor_parallel, expert_parallel, findings, read
        )
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename or folder}: {error.strerror or error}.") from error
    return findings.inspection(scheme.format)


def _check_nvfp4(
    scheme: Scheme,
    shards: Shards,
    config: dict[str, Any],
    ranks: int,
    expert_parallel: bool,
    findings: Findings,
    read: ReadScales,
) -> None:
    layers = group_layers(shards.tensors.values(), scheme.roles)
    quantized = [layer for layer in layers if layer.is_nvfp4(scheme)]
    if shards.whole:
        if not quantized:
            findings.problem("config.json", "The configuration says NVFP4, but no tensor is stored that way.")
            return
        for layer in quantized:
            check_present(layer, scheme, findings)
        check_experts(layers, findings)
        check_index(shards, config, findings)
        check_draft_head(shards.tensors, config, findings)
        if scheme.kv_cache:
            check_kv_scales_present(shards.tensors, config, findings)
    for layer in quantized:
        check_shapes(layer, scheme, findings)
    check_scales(quantized, scheme, findings, read, kv_scales(shards.tensors))
    check_quantized(quantized, scheme, findings)
    check_unquantized(
        [each for each in layers if not each.is_nvfp4(scheme)], quantized, scheme, config, findings
    )
    check_fused(layers, scheme, config, findings)
    if ranks > 1:
        check_parallel(quantized, config, ranks, expert_parallel, findings)


def _of_another_format(declared: str | None, shards: Shards, findings: Findings) -> Inspection:
    endings = (MODELOPT.global_scale, COMPRESSED_TENSORS.global_scale)
    if scale := next((name for name in shards.tensors if name.endswith(endings)), None):
        message = "Is an NVFP4 scale, but the configuration declares no NVFP4 that vLLM can load."
        findings.add(scale, message, certain=declared is None)
        return findings.inspection("undeclared-nvfp4")
    sizes: Counter[str] = Counter()
    for tensor in shards.tensors.values():
        sizes[tensor.dtype] += tensor.size
    commonest = max(sizes, key=sizes.__getitem__, default="unknown").lower()
    return findings.inspection(
        f"not NVFP4 ({declared if declared and declared.isprintable() else commonest})"
    )


def _without_safetensors(folder: Path, scheme: Scheme | str | None, findings: Findings) -> Inspection:
    nvfp4 = not (scheme is None or isinstance(scheme, str))
    if suffix := next((each for each in _OTHER_WEIGHTS if any(folder.glob(f"*{each}"))), None):
        findings.warn(f"*{suffix}", "Only safetensors files are checked.")
        return findings.inspection(f"{'unchecked' if nvfp4 else 'not NVFP4'} ({suffix} weights)")
    findings.add("model.safetensors", "The folder holds no weights.", certain=nvfp4)
    return findings.inspection("no weights")


def _language_model(config: dict[str, Any]) -> dict[str, Any]:
    """A multimodal model nests the settings of its language model."""
    for key in ("thinker_config", "text_config", "llm_config"):
        if isinstance(inner := config.get(key), dict):
            config = config | inner
    return config
