"""Check that a tensor-parallel size divides the NVFP4 layers."""

import re
from collections.abc import Sequence
from typing import Any

from twinrun.checkpoints.inspection import names
from twinrun.checkpoints.inspection.findings import Findings
from twinrun.checkpoints.inspection.layers import Layer

_SPLIT_BY_INPUT = re.compile(r"(?:o|out|down|c)_proj|w2|wo|(?:linear_)?fc2|dense|dense_4h_to_h")
_SPLIT_BY_OUTPUT = re.compile(
    r"(?:q|q_b|kv_b|gate|up|gate_up)_proj|w1|w3|w13|wq|(?:linear_)?fc1|dense_h_to_4h"
)
# Key and value heads are copied when there are too few, and the vocabulary is padded.
_ALWAYS_FITS = re.compile(r"[kv]_proj|w[kv]|lm_head")
_BLOCK = 16
_KERNEL_TILE = 64


def check_parallel(
    layers: Sequence[Layer], config: dict[str, Any], ranks: int, expert_parallel: bool, findings: Findings
) -> None:
    heads = config.get("num_attention_heads")
    if isinstance(heads, int) and heads % ranks:
        findings.problem("config.json", f"{heads} attention heads do not divide among {ranks} ranks.")
    for layer in layers:
        sizes = _sizes(layer)
        whole = expert_parallel and (".experts." in layer.name or (layer.values and layer.values.shape[2:]))
        if sizes and not whole and not _ALWAYS_FITS.fullmatch(names.leaf(layer.name)):
            _check_layer(layer, *sizes, ranks, findings)


def _check_layer(layer: Layer, outputs: int, inputs: int, ranks: int, findings: Findings) -> None:
    by_input = f"{inputs} inputs do not divide among {ranks} ranks in whole blocks of {_BLOCK}"
    by_output = f"{outputs} outputs do not divide among {ranks} ranks"
    if _SPLIT_BY_INPUT.fullmatch(names.leaf(layer.name)):
        size, step, message = inputs, _BLOCK, by_input
    elif _SPLIT_BY_OUTPUT.fullmatch(names.leaf(layer.name)):
        size, step, message = outputs, 1, by_output
    else:
        if inputs % (ranks * _BLOCK) or outputs % ranks:
            message = by_output if outputs % ranks else by_input
            findings.warn(layer.label, f"Its {message}, should vLLM split it that way.")
        return
    if size % (ranks * step):
        findings.add(layer.label, f"Its {message}.", certain=not names.in_side_model(layer.name))
    elif size // ranks % _KERNEL_TILE:
        findings.warn(layer.label, f"A rank's share is no multiple of {_KERNEL_TILE}, as some kernels need.")


def _sizes(layer: Layer) -> tuple[int, int] | None:
    """Outputs and inputs. The axis on which values and scales differ is the packed one."""
    if not (layer.packed and layer.values and layer.block_scales and len(layer.values.shape) in (2, 3)):
        return None
    rows, columns = layer.values.shape[-2:]
    transposed = len(layer.values.shape) == 3 and layer.block_scales.shape[-1:] == (columns,)
    return (columns, 2 * rows) if transposed else (rows, 2 * columns)
