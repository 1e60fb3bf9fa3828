"""Group tensors into layers, and check that each NVFP4 layer has the right ones."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from twinrun.checkpoints.inspection import names
from twinrun.checkpoints.inspection.findings import Findings
from twinrun.checkpoints.inspection.schemes import NVFP4, Precision, Roles, Scheme
from twinrun.checkpoints.inspection.shards import Tensor

PLAIN = ("BF16", "F16", "F32", "F64")
_HOLDS_SEVERAL = re.compile(r"qkv|gate_up|w13|in_proj|query_key_value")


@dataclass
class Layer:
    name: str
    joint: str = "."
    """What comes before a role. Stacked experts have `_`, as in `experts.down_proj_weight_scale`."""
    values: Tensor | None = None
    block_scales: Tensor | None = None
    global_scale: Tensor | None = None
    input_scale: Tensor | None = None

    def name_of(self, role: str) -> str:
        return self.name + self.joint + role

    @property
    def label(self) -> str:
        return self.values.name if self.values else self.name

    @property
    def packed(self) -> bool:
        return self.values is not None and self.values.dtype == "U8"

    def is_nvfp4(self, scheme: Scheme) -> bool:
        """Going by its tensors, and by the configuration only where they could be another format's."""
        if self.global_scale:
            return True
        if self.packed and self.block_scales and self.block_scales.dtype == "F8_E4M3":
            return True
        orphaned = self.values is None and self.block_scales is not None
        return (self.packed or orphaned) and scheme.precision(self.name) in NVFP4


def group_layers(tensors: Iterable[Tensor], roles: Roles) -> list[Layer]:
    parts = {
        "weight": "values",
        roles.values: "values",
        roles.block_scales: "block_scales",
        roles.global_scale: "global_scale",
        roles.input_scale: "input_scale",
    }
    ending = re.compile(rf"(.+?)([._])({'|'.join(parts)})")
    layers: dict[str, Layer] = {}
    for tensor in tensors:
        if found := ending.fullmatch(tensor.name):
            name, joint, role = found.groups()
        elif len(tensor.shape) == 3 and ".experts." in tensor.name:
            name, joint, role = tensor.name, "_", "weight"
        else:
            continue
        layer = layers.setdefault(name, Layer(name, joint))
        if role != "weight" or layer.values is None:
            setattr(layer, parts[role], tensor)
    return list(layers.values())


def check_present(layer: Layer, scheme: Scheme, findings: Findings) -> None:
    roles = scheme.roles
    needed = {
        roles.values: layer.values,
        roles.block_scales: layer.block_scales,
        roles.global_scale: layer.global_scale,
    }
    for role, tensor in needed.items():
        if tensor is None:
            findings.problem(
                layer.name_of(role), "Is missing. vLLM would not notice, and would serve garbage."
            )
    if layer.input_scale is None and scheme.precision(layer.name) is Precision.W4A4:
        message = "Is missing, though the configuration says that activations are quantized."
        # An embedding is looked up, so it has no activations to scale.
        findings.add(layer.name_of(roles.input_scale), message, certain="embed" not in layer.name)


def check_shapes(layer: Layer, scheme: Scheme, findings: Findings) -> None:
    values, scales = layer.values, layer.block_scales
    if scales and scales.dtype != "F8_E4M3":
        message = f"Is {scales.dtype}, but block scales are F8_E4M3."
        findings.add(scales.name, message, certain=scales.dtype not in PLAIN)
    if values is None:
        return
    if not layer.packed:
        findings.problem(values.name, f"Is {values.dtype} beside NVFP4 scales, but packed values are U8.")
    elif len(values.shape) not in (2, 3):
        findings.problem(values.name, f"Has shape {list(values.shape)}, but packed values are a matrix.")
    elif scales and scales.shape not in (fitting := _scale_shapes(values.shape, scheme.group_size)):
        wanted = f"need {list(fitting[0])}" if fitting else f"are not in whole blocks of {scheme.group_size}"
        message = f"Has shape {list(scales.shape)}, but values of shape {list(values.shape)} {wanted}."
        findings.problem(scales.name, message)
    for scale in filter(None, (layer.global_scale, layer.input_scale)):
        if scale.dtype not in PLAIN:
            findings.problem(scale.name, f"Is {scale.dtype}, but a global scale is F32.")
        if scale.size not in _global_sizes(layer.name, values.shape):
            findings.problem(scale.name, f"Has shape {list(scale.shape)}, but it is one number a matrix.")


def check_experts(layers: Iterable[Layer], findings: Findings) -> None:
    """An expert with no tensors at all leaves no layer to check."""
    numbers: defaultdict[str, defaultdict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for layer in layers:
        if found := names.expert(layer.name):
            numbers[found[0]][found[2]].add(found[1])
    for experts, projections in numbers.items():
        count = 1 + max(max(present) for present in projections.values())
        for projection, present in projections.items():
            if absent := sorted(set(range(count)) - present):
                others = f" So are {len(absent) - 1:,} more." if absent[1:] else ""
                message = f"Is missing, though the other experts have it.{others}"
                findings.add(
                    f"{experts}.{absent[0]}.{projection}", message, certain=2 * len(present) >= count
                )


def _scale_shapes(packed: tuple[int, ...], group_size: int) -> list[tuple[int, ...]]:
    """Some architectures stack their experts transposed, which packs the middle axis."""
    axes = [2, 1] if len(packed) == 3 else [1]
    return [
        (*packed[:axis], 2 * packed[axis] // group_size, *packed[axis + 1 :])
        for axis in axes
        if 2 * packed[axis] % group_size == 0
    ]


def _global_sizes(layer: str, packed: tuple[int, ...]) -> set[int]:
    parts = (1, 2, 3, 4) if _HOLDS_SEVERAL.search(names.leaf(layer)) else (1,)
    stacks = (1, packed[0]) if len(packed) == 3 else (1,)
    return {part * stack for part in parts for stack in stacks}
