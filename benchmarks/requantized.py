"""How often the replay takes rounding for a fault in experts that quantize their activations twice.

Run it with `python -m benchmarks.requantized`. It computes Granite's experts in NVFP4 with plain torch, and
gives the replay's own measures many draws of their rows. docs/planted-faults.md has the figures.
"""

import runpy
import site
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from twinrun.local.environments import local_environment
from twinrun.local.host import SITE_PACKAGES
from twinrun.suites import problems
from twinrun.suites.replay import findings
from twinrun.suites.replay.readings import Distance, Reading, Tensor, Worst
from twinrun_service.settings import load_settings

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
DRAWS = 200
PROMPTS = [*[3] * 20, 16, 37, 64, 128, 256, 515]
# The rows that the replay keeps of each step. The last two decode a long prompt.
STEPS = [1, 5, 1, 1, 1, *[16] * 8, 4, 16, 1, 1, *[16] * 4, 1, 1]
FAULTS: dict[str, Callable[[int], float]] = {
    "every single row 3% high": lambda step: 1.03 if STEPS[step] == 1 else 1,
    "two late rows 4% low": lambda step: 0.96 if step >= len(STEPS) - 2 else 1,
    "one step 1.5% low": lambda step: 0.985 if step == 9 else 1,
}
_INSIDE = Path(findings.__file__).with_name("inside")


def in_nvfp4(values: Any, scale: float = 1) -> Any:
    import torch

    grid, blocks = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]), values.float().unflatten(-1, (-1, 16))
    scales = (blocks.abs().amax(-1, keepdim=True) / 6 / scale).to(torch.float8_e4m3fn).float() * scale
    nearest = torch.bucketize(blocks.abs() / scales.clamp_min(1e-30), (grid[1:] + grid[:-1]) / 2)
    return (grid[nearest] * blocks.sign() * scales).flatten(-2)


def results_of(rows: Any, weights: list[Any]) -> dict[str, Any]:
    """One layer's, as stock computes them, with the replay's nudge, and after two harmless changes."""
    import torch

    first, second = (in_nvfp4(each, float(each.abs().max()) / 6 / 448) for each in weights[:2])
    scores, chosen = (rows @ weights[2].T).float().topk(8)

    def experts(given: Any, scale: float = 1, between: Any = torch.bfloat16) -> Any:
        given, result = in_nvfp4(given), torch.zeros(given.shape)
        for expert in chosen.unique():
            tokens, places = (chosen == expert).nonzero(as_tuple=True)
            gate, up = (given[tokens] @ (first[expert] * scale).bfloat16().float().T).to(between).chunk(2, -1)
            own = in_nvfp4(torch.nn.functional.silu(gate) * up) @ second[expert].bfloat16().float().T
            result[tokens] += own.bfloat16() * scores.softmax(-1)[tokens, places, None]
        return result.bfloat16().float()

    runpy.run_path(str(_INSIDE / "rows.py"))["nudge"](nudged := rows.clone())
    return {
        "stock": experts(rows),
        "nudged": experts(nudged),
        "weights rounded otherwise": experts(rows, scale=1 + 2**-11),
        "activation in float32": experts(rows, between=torch.float32),
    }


def all_results() -> dict[str, Any]:
    """Each is [layers, rows, width]."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    given: dict[Any, list[Any]] = {layer.block_sparse_moe: [] for layer in model.model.layers}
    for block in given:
        block.register_forward_pre_hook(lambda block, args: given[block].append(args[0][0].clone()))
    text = "\n\n".join(f"{each['question']}\n{each['answer']}" for each in problems.splits()["test"][:40])
    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL)(text).input_ids[: sum(PROMPTS)])
    for prompt in tokens.split(PROMPTS):
        model(prompt[None])
    layers = [
        results_of(torch.cat(rows), sorted(block.parameters(), key=torch.numel, reverse=True))
        for block, rows in given.items()
    ]
    return {name: torch.stack([layer[name] for layer in layers]) for name in layers[0]}


def reading(measures: dict[str, Any], stocks: list[Any], own: list[Any]) -> Reading:
    tallies = {f"layers.{layer}.experts": measures["Tally"]() for layer in range(len(stocks[0]))}
    for step, pair in enumerate(zip(stocks, own, strict=True)):
        for tally, sizes, sums in zip(tallies.values(), *measures["of_kept"](*pair), strict=True):
            tally.add(f"{step}/{STEPS[step]}/0", STEPS[step], [0, *sizes.tolist()])
            tally.add_channels(sums)
    tensors = {
        name: Tensor(module=name, worst={measure: Worst(*at) for measure, at in tally.summary().items()})
        for name, tally in tallies.items()
    }
    return Reading(role="before", tensors=tensors, floor=Distance(read=1, decoded=1))


def main() -> None:
    # twinrun does not depend on torch, so this borrows it from a local vLLM.
    python = local_environment("local:vllm-0.29.0", load_settings().cache, print).python
    site.addsitedir(str(python.parents[1] / SITE_PACKAGES))
    import torch

    torch.set_grad_enabled(False)
    results, measures, flagged = all_results(), runpy.run_path(str(_INSIDE / "measures.py")), Counter[str]()
    torch.manual_seed(0)
    for draw in range(DRAWS):
        rows = torch.randperm(sum(PROMPTS))[: sum(STEPS)].split(STEPS)
        arms = {name: [result[:, each] for each in rows] for name, result in results.items()}
        stocks = arms.pop("stock")
        noise, faulty = reading(measures, stocks, arms.pop("nudged")), torch.eye(len(stocks[0]))
        for name, scale in FAULTS.items():
            layer = faulty[draw % len(faulty), :, None, None]
            arms[name] = [each + each * layer * (scale(step) - 1) for step, each in enumerate(stocks)]
        for name, own in arms.items():
            found = findings.dissect(noise, reading(measures, stocks, own)).numerics
            flagged[name] += found.finding == "diverged"
    for name, count in flagged.items():
        print(f"{name}, {'a fault' if name in FAULTS else 'harmless'}: diverged in {count} of {DRAWS} draws.")


if __name__ == "__main__":
    main()
