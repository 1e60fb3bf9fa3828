"""Granite's small mixture of experts, with its experts and its attention in NVFP4."""

import json
import shutil
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from twinrun.local import nvfp4
from twinrun.local.smollm2 import copy_tokenizer


def build(source: Path, folder: Path) -> None:
    tensors: nvfp4.Tensors = {}
    for name, tensor in load_file(source / "model.safetensors").items():
        block, _, part = name.partition(".block_sparse_moe.")
        # Scales can be loaded only for experts that are stored one by one, under Mixtral's names.
        for number, expert in enumerate(tensor) if part.endswith("put_linear.weight") else ():
            halves = np.split(expert, 2)
            weights = {"w1": halves[0], "w3": halves[1]} if part.startswith("input") else {"w2": expert}
            tensors |= {f"{block}.block_sparse_moe.experts.{number}.{w}.weight": weights[w] for w in weights}
        if not part.endswith("put_linear.weight"):
            tensors[name] = tensor
    layers = [name.removesuffix(".weight") for name in tensors if "_proj." in name or ".experts." in name]
    config = json.loads((source / "config.json").read_bytes())
    nvfp4.save(folder, config, nvfp4.quantize(tensors, layers), ignore=["lm_head", "*router*", "*.gate"])
    copy_tokenizer(source, folder)
    shutil.copyfile(source / "generation_config.json", folder / "generation_config.json")
