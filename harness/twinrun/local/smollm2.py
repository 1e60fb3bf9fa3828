"""SmolLM2 with its decoder's linear layers in NVFP4."""

import json
import shutil
from pathlib import Path

from safetensors.numpy import load_file

from twinrun.local import nvfp4

_TOKENIZER = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")


def build(source: Path, folder: Path) -> None:
    tensors = load_file(source / "model.safetensors")
    layers = [name.removesuffix(".weight") for name in tensors if name.endswith("_proj.weight")]
    config = json.loads((source / "config.json").read_bytes())
    nvfp4.save(folder, config, nvfp4.quantize(tensors, layers), ignore=["lm_head"])
    copy_tokenizer(source, folder)
    shutil.copyfile(source / "generation_config.json", folder / "generation_config.json")


def copy_tokenizer(source: Path, folder: Path) -> None:
    for name in _TOKENIZER:
        shutil.copyfile(source / name, folder / name)
