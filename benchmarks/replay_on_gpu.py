"""The replay in compiled engines on a GPU, weight-only and with 4-bit activations, dense and with experts.

Run it with `python -m benchmarks.replay_on_gpu VENV DENSE EXPERTS FOLDER` on a Hopper host, with vLLM 0.22.0
in VENV. DENSE is `local:smollm2-1.7b-nvfp4`, and EXPERTS `local:granite-1b-a400m-nvfp4`. Its servers share
one card. It exits with 1 unless each harmless change passes and each fault is placed, with two starts.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from benchmarks.planted_faults import PLANTED
from benchmarks.replayed_faults import Planted
from benchmarks.watching import Silent
from twinrun.records.targets import Override
from twinrun.runs.request import Protocol, Request
from twinrun_service.jobs import execute
from twinrun_service.settings import load_settings

ARGS = ["--max-model-len", "4096", "--gpu-memory-utilization", "0.03", "--kv-cache-memory-bytes", "1G"]
ARGS += ["--max-num-seqs", "64"]
MODES = {"weight-only": [], "w4a4": ["--linear-backend", "emulation", "--moe-backend", "emulation"]}
KERNEL = "attention-kernel"
CHANGES = {
    "dense": [KERNEL, "faults/scale-2-percent-low", "later/faults/one-layer-1-percent-low"],
    "experts": [KERNEL, "gpu/experts-2-percent-low", "gpu/experts-of-one-layer-1-percent-low"],
}
# Stock has filled its compile caches by the time that after starts.
BEHIND_A_CACHE = ["compiled-only", "triton-kernel", "custom-op", "compile-pass"]


@dataclass(frozen=True)
class Case:
    model: str
    mode: str
    change: str

    def __str__(self) -> str:
        return f"{self.model}.{self.mode}.{Path(self.change).name}"


CASES = [
    *(Case(model, mode, change) for model in CHANGES for mode in MODES for change in CHANGES[model]),
    *(Case("dense", "weight-only", f"gpu/{name}") for name in BEHIND_A_CACHE),
    Case("experts", "w4a4", "gpu/experts-rounded-otherwise"),
]


def holds(case: Case, given: argparse.Namespace) -> bool:
    planted = None if case.change == KERNEL else Planted(PLANTED / f"{case.change}.yaml")
    facts = planted.facts if planted else {}
    request = Request(
        image=given.venv,
        model=getattr(given, case.model),
        patch=[str(planted.file)] if planted else [],
        args=[*ARGS, *MODES[case.mode], *facts.get("Args", "").split()],
        after=Override(args=[] if planted else ["--attention-backend", "TRITON_ATTN"]),
        suites=["replay", "logprobs"],
        protocol=Protocol(limit=64),
    )
    settings = load_settings().with_options(runtime="process", home=given.folder / str(case))
    result = execute(request, settings, Silent()).targets[0]
    (given.folder / f"{case}.json").write_text(result.model_dump_json())
    starts = result.arms.before.starts + result.arms.after.starts
    if planted and "Module" in facts:
        right = planted.placed(result) and result.verdict in ("regressed", "undecided") and not result.not_run
    else:
        right = result.verdict == "no_harm" and result.numerics.finding in ("identical", "rounding")
    figures = [suite.figures for suite in result.suites[:1]]
    said = f"{result.verdict} in {starts} starts. {result.numerics.reason} {figures} {result.reason}"
    print(f"{'ok' if right and starts == 2 else 'MISS'} {case}: {said}", flush=True)
    return right and starts == 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("venv", "dense", "experts"):
        parser.add_argument(name)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as `dense.w4a4.*`")
    parser.add_argument("--at-once", type=int, default=10)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    chosen = dict.fromkeys(case for each in given.patterns for case in CASES if fnmatch(str(case), each))
    with ProcessPoolExecutor(given.at_once) as pool:
        held = list(pool.map(partial(holds, given=given), chosen))
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
