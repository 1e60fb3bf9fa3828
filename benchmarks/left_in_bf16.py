"""Whether leaving the replay's top-ranked modules in BF16 lowers the KL more than leaving as many at random.

python -m benchmarks.left_in_bf16 FOLDER

It builds SmolLM2-135M's candidates in FOLDER, and serves each once with real vLLM on the CPU.
"""

import argparse
import json
import random
from pathlib import Path

from safetensors.numpy import load_file

import twinrun
from twinrun.checkpoints.fetching import fetch_checkpoint
from twinrun.checkpoints.inspection.names import fused
from twinrun.checkpoints.local import find_recipe
from twinrun.local import nvfp4, smollm2
from twinrun.records.numerics import Numerics

ALL = "local:smollm2-135m-nvfp4"
RECIPE = find_recipe(ALL)


def build(source: Path, folder: Path, left: list[str]) -> str:
    tensors = load_file(source / "model.safetensors")
    layers = [name.removesuffix(".weight") for name in tensors if name.endswith("_proj.weight")]
    plain = [layer for layer in layers if fused(layer) in left]
    config = json.loads((source / "config.json").read_bytes())
    folder.mkdir(parents=True, exist_ok=True)
    quantized = nvfp4.quantize(tensors, [layer for layer in layers if layer not in plain])
    nvfp4.save(folder, config, quantized, ignore=["lm_head", *plain])
    smollm2.copy_tokenizer(source, folder)
    weights = sum(tensors[f"{layer}.weight"].size for layer in plain)
    print(f"{folder.name}: {weights:,} weights in BF16, in {', '.join(left)}", flush=True)
    return str(folder)


def replayed(candidates: list[str], home: Path) -> list[Numerics]:
    run = twinrun.run(
        image="local:vllm-0.29.0",
        model=RECIPE.source,
        candidates=candidates,
        suites=["replay"],
        options={"replay": {"late_position": 256}},
        args=["--enforce-eager", "--max-model-len", "2048"],
        settings=twinrun.Settings(home=home, runtime="process"),
        progress=print,
    )
    for target in run.targets:
        if target.numerics.kl is None:
            raise SystemExit(f"{target.name} has no KL. {target.reason} {target.numerics.reason}")
        print(f"{target.name}: KL {target.numerics.kl}. {target.numerics.reason}", flush=True)
    return [target.numerics for target in run.targets]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--modules", type=int, default=12)
    parser.add_argument("--draws", type=int, default=3)
    options = parser.parse_args()
    folder = options.folder.absolute()
    source = fetch_checkpoint(RECIPE.source, RECIPE.revision, print).folder
    (whole,) = replayed([ALL], folder / "home")
    ranked = [module.name for module in whole.ranking]
    choices = {"top": ranked[: options.modules]}
    for seed in range(options.draws):
        choices[f"random-{seed}"] = random.Random(seed).sample(sorted(ranked), options.modules)
    replayed([build(source, folder / name, left) for name, left in choices.items()], folder / "home")


if __name__ == "__main__":
    main()
