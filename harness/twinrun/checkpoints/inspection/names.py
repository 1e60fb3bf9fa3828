"""What a layer's name says about it, by the conventions that most architectures share."""

import re
from collections.abc import Mapping

_FUSED = {
    "q_proj": "qkv_proj",
    "k_proj": "qkv_proj",
    "v_proj": "qkv_proj",
    "gate_proj": "gate_up_proj",
    "up_proj": "gate_up_proj",
    "w1": "w13",
    "w3": "w13",
    "q_a_proj": "fused_qkv_a_proj",
    "kv_a_proj_with_mqa": "fused_qkv_a_proj",
    "in_proj_qkv": "in_proj_qkvz",
    "in_proj_z": "in_proj_qkvz",
    "in_proj_b": "in_proj_ba",
    "in_proj_a": "in_proj_ba",
}
# vLLM and Transformers wrap one language model in different outer modules.
_WRAPPERS = ("", "model.", "language_model.", "language_model.model.", "model.language_model.")
_NUMBER = re.compile(r"(?<=\.)\d+(?=\.|$)")
_EXPERT = re.compile(r"(.+\.experts)\.(\d{1,5})\.(.+)")
_SIDE_MODEL = re.compile(r"vis(ual|ion)|vit_|audio|talker|code2wav|mtp|draft|projector")
_DRAFT = re.compile(r"mtp|nextn|draft")


def family(name: str) -> str:
    """The same for a layer and its counterparts in other blocks and experts."""
    return _NUMBER.sub("*", name)


def block(name: str) -> tuple[str, int] | None:
    """The numbered block that holds a layer, such as `model.layers.` and 3."""
    found = _NUMBER.search(name)
    return (name[: found.start()], int(found[0][:9])) if found else None


def leaf(name: str) -> str:
    return name.rpartition(".")[2]


def expert(name: str) -> tuple[str, int, str] | None:
    """The set of experts, the expert's number and the projection."""
    found = _EXPERT.fullmatch(name)
    return (found[1], int(found[2]), found[3]) if found else None


def module(name: str) -> str:
    """What vLLM decides about as one: all of a block's experts, or else the layer itself."""
    before, found, _ = name.partition(".experts.")
    return f"{before}.experts" if found else name


def fused(name: str) -> str:
    return name.removesuffix(leaf(name)) + _FUSED.get(leaf(name), leaf(name))


def spellings(name: str) -> list[str]:
    """The names that a configuration may know a layer by, its own first."""
    bare = re.sub(r"^(?:(?:model|language_model|thinker|backbone)\.)+", "", name)
    whole = [name, *(wrapper + bare for wrapper in _WRAPPERS)]
    return list(dict.fromkeys(form(each) for form in (str, fused, module) for each in whole))


def in_side_model(name: str) -> bool:
    """Encoders and draft heads, which vLLM may skip, replicate or leave unquantized."""
    return bool(_SIDE_MODEL.search(name))


def in_draft_head(name: str, config: Mapping[str, object]) -> bool:
    """It has a name of its own, or is a block past the model's depth."""
    found, depth = block(name), config.get("num_hidden_layers")
    past_the_end = found is not None and isinstance(depth, int) and found[1] >= depth
    return bool(_DRAFT.search(name)) or (past_the_end and not in_side_model(name))


def always_loaded(name: str, config: Mapping[str, object]) -> bool:
    return not (in_side_model(name) or in_draft_head(name, config))
