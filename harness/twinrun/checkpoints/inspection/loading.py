"""Check that a loader will find a place for the tensors, and tensors for what the configuration declares."""

import re
from collections.abc import Collection, Mapping

from twinrun.checkpoints.inspection import names
from twinrun.checkpoints.inspection.findings import Findings

# A pattern, what it shows, and whether no architecture's loader maps such a name.
_STRAY_NAMES = (
    (r"(?:^|\.)language_model\.language_model\.", "Repeats the wrapper `language_model.`", True),
    (r"(?:^|\.)_orig_mod\.", "Was saved from inside torch.compile's wrapper `_orig_mod.`", True),
    (r"_(?:fsdp|checkpoint)_wrapped_module\.", "Was saved from inside a wrapper for training", True),
    (r"^base_model\.model\.|\.base_layer\.", "Was saved with its adapter's wrapper, unmerged", False),
    (r"^(?:module|model\.model)\.", "Has one wrapper more than is usual", False),
    (r"^model\.language_model\.visual\.", "Puts the image encoder inside the language model", False),
    (r"_quantizer\._", "Is a quantizer's own state, which an export leaves out", False),
)
_DRAFT_DEPTHS = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_layers")


def check_names(tensors: Collection[str], findings: Findings) -> None:
    for pattern, fault, certain in _STRAY_NAMES:
        if stray := list(filter(re.compile(pattern).search, tensors)):
            more = f" Likewise {len(stray) - 1:,} more." if stray[1:] else ""
            message = f"{fault}, so vLLM {'cannot' if certain else 'may not'} load it.{more}"
            findings.add(stray[0], message, certain=certain)


def check_draft_head(tensors: Collection[str], config: Mapping[str, object], findings: Findings) -> None:
    """Transformers does not load a draft head, so a quantizer that saves through it drops the head."""
    key = next((key for key in _DRAFT_DEPTHS if config.get(key)), None)
    if key and not any(names.in_draft_head(name, config) for name in tensors):
        findings.warn(
            "config.json",
            f"`{key}` declares a draft (MTP) layer, but no tensor of it is stored. "
            "Speculative decoding with it fails to load, or has no draft accepted.",
        )
