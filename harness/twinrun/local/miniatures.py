"""What the miniature models share: random weights, and SmolLM2's tokenizer with media markers."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np

from twinrun.local import nvfp4, smollm2

Shapes = dict[str, tuple[int, ...]]

VOCABULARY = 49152
# Special tokens that SmolLM2 already has stand in for the media markers: text, then id.
MARKERS = {
    "image_token": ("<repo_name>", 3),
    "audio_token": ("<reponame>", 4),
    "video_token": ("<file_sep>", 5),
    "vision_bos_token": ("<filename>", 6),
    "vision_eos_token": ("<gh_stars>", 7),
    "audio_bos_token": ("<issue_start>", 8),
    "audio_eos_token": ("<issue_comment>", 9),
}


def copy_marked_tokenizer(source: Path, folder: Path) -> None:
    smollm2.copy_tokenizer(source, folder)
    tokenizer = json.loads((source / "tokenizer_config.json").read_bytes())
    tokenizer["extra_special_tokens"] = {role: text for role, (text, _) in MARKERS.items()}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer, indent=2))


def mlp_shapes(name: str, hidden: int, size: int) -> Shapes:
    return {
        f"{name}.gate_proj.weight": (size, hidden),
        f"{name}.up_proj.weight": (size, hidden),
        f"{name}.down_proj.weight": (hidden, size),
    }


def random_weights(shapes: Shapes) -> nvfp4.Tensors:
    """The same every time. Vectors, such as a norm's weights, are ones."""
    random = np.random.default_rng(0)
    return {
        name: (np.ones(shape) if len(shape) == 1 else (random.random(shape, np.float32) - 0.5) / 16).astype(
            ml_dtypes.bfloat16
        )
        for name, shape in shapes.items()
    }
