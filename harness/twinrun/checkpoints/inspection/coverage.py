"""Check that the layers stored as NVFP4 are the ones that the configuration says."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from twinrun.checkpoints.inspection import names
from twinrun.checkpoints.inspection.findings import Findings
from twinrun.checkpoints.inspection.layers import PLAIN, Layer
from twinrun.checkpoints.inspection.schemes import NVFP4, Precision, Scheme
from twinrun.checkpoints.inspection.shards import Shards

# A matrix need not be a layer that vLLM quantizes. These always are, and those never.
_ALWAYS_LINEAR = re.compile(
    r"(?:[qkvo]|qkv|gate|up|gate_up|down|out|q_[ab]|kv_b)_proj|kv_a_proj_with_mqa|in_proj(?:_qkvz?|_z)?"
)
_NEVER_QUANTIZED = re.compile(r"embed|wte|wpe|norm|conv|router|gate$|eh_proj|shared_head")
# Their queries come from another input than their keys, so the two are not fused.
_CROSS_ATTENTION = re.compile(r"cross_att|encoder_att")


def check_quantized(quantized: Sequence[Layer], scheme: Scheme, findings: Findings) -> None:
    declared = {layer.name: scheme.precision(layer.name) for layer in quantized}
    # Where no counterpart is listed either, the configuration may just use other names for them.
    listed = {names.family(name) for name, precision in declared.items() if precision in NVFP4}
    for layer in quantized:
        meant, caught = scheme.excludes(layer.name), scheme.catches(layer.name)
        if meant and caught:
            findings.problem(layer.label, "Is quantized, but the configuration excludes it.")
        elif meant or caught:
            findings.warn(layer.label, "Is quantized, yet an exclusion matches part of its name.")
        elif declared[layer.name] not in NVFP4:
            says = (
                "gives it another format" if declared[layer.name] is Precision.OTHER else "does not list it"
            )
            message = f"Is NVFP4, but the configuration {says}."
            findings.add(layer.label, message, certain=names.family(layer.name) in listed)


def check_unquantized(
    others: Sequence[Layer],
    quantized: Sequence[Layer],
    scheme: Scheme,
    config: dict[str, Any],
    findings: Findings,
) -> None:
    families = {names.family(layer.name) for layer in quantized}
    blocks = {names.block(layer.name) for layer in quantized} - {None}
    for layer in others:
        name, values = layer.name, layer.values
        if values is None or len(values.shape) < 2 or scheme.precision(name) not in NVFP4:
            continue
        if any(map(scheme.excludes, names.spellings(name))) or scheme.catches(name):
            continue
        head = names.leaf(name) == "lm_head"
        if head and config.get("tie_word_embeddings"):
            continue
        if names.in_draft_head(name, config):
            if not _NEVER_QUANTIZED.search(name):
                findings.warn(
                    values.name,
                    f"Is {values.dtype} in a draft head, and is not excluded from NVFP4. Speculative "
                    "decoding then fails to load, unless the release has a special case for this layer.",
                )
            continue
        linear = names.block(name) in blocks and _ALWAYS_LINEAR.fullmatch(names.leaf(name))
        expected = bool(head or linear or names.family(name) in families)
        if expected or not (_NEVER_QUANTIZED.search(name) or names.in_side_model(name) or values.shape[2:]):
            # Some architectures keep FP8 layers beside NVFP4 ones by a rule of their own.
            certain = expected and values.dtype in PLAIN and names.always_loaded(name, config)
            message = f"Is {values.dtype}, but the configuration does not exclude it from NVFP4."
            findings.add(values.name, message, certain=certain)


def check_index(shards: Shards, config: dict[str, Any], findings: Findings) -> None:
    """vLLM takes only file names from the index, so a stale entry matters only if the model needs it."""
    absent = [name for name in shards.listed if name not in shards.tensors]
    families = {names.family(name) for name in shards.tensors} if absent else set()
    for name in absent:
        needed = names.family(name) in families and names.always_loaded(name, config)
        findings.add(name, "Is in the index, but in no shard.", certain=needed)


def check_fused(layers: Sequence[Layer], scheme: Scheme, config: dict[str, Any], findings: Findings) -> None:
    """vLLM gives one method to the layers that it fuses, and one to all of a block's experts."""
    modules: defaultdict[str, list[Layer]] = defaultdict(list)
    for layer in layers:
        if layer.values and layer.values.shape[1:] and not _NEVER_QUANTIZED.search(names.leaf(layer.name)):
            modules[names.fused(names.module(layer.name))].append(layer)
    for module, parts in modules.items():
        kinds = {_precision(layer, scheme): layer.name for layer in reversed(parts)}
        if len(kinds) > 1 and not any(findings.blames(layer.label) for layer in parts):
            holder = module.removesuffix(names.leaf(module))
            listed = ", ".join(f"{kinds[kind].removeprefix(holder)} is {kind}" for kind in sorted(kinds))
            certain = names.always_loaded(module, config) and not _CROSS_ATTENTION.search(module)
            message = f"Is one layer in vLLM, so its parts need one precision, but {listed}."
            findings.add(module, message, certain=certain)


def _precision(layer: Layer, scheme: Scheme) -> str:
    if layer.is_nvfp4(scheme):
        return "weight-only NVFP4" if scheme.precision(layer.name) is Precision.W4A16 else "NVFP4"
    return layer.values.dtype if layer.values and layer.values.dtype not in PLAIN else "not quantized"
