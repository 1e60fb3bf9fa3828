"""What a verdict costs on a GPU, beside two servers and `lm_eval` by hand.

Run it with `python -m benchmarks.gpu_time VENV CHECKPOINT FOLDER` on an idle GPU host, with an instruct model
in NVFP4 and TWINRUN_GSM8K_DIR set. FOLDER must be new. It exits 1 if a goal is missed.
"""

import argparse
import sys
import time
from pathlib import Path

from benchmarks import by_hand, timing
from benchmarks.planted_faults import PLANTED
from twinrun.records.results import RunResult
from twinrun.suites import gsm8k
from twinrun_service.settings import load_settings

ARGS = ("--max-model-len", "4096")
SUITES = ("replay", "gsm8k", "logprobs")
CONCURRENCY = 256
_HARMLESS = PLANTED / "later" / "harmless"
# Each with its goal against by hand. The later ones reuse stock.
WORKS = {
    "a first run": (("--patch", _HARMLESS / "qkv-by-slices.yaml"), 0.9),
    "a further patch": (("--patch", _HARMLESS / "logits-in-float32.yaml"), 0.45),
    "a change of kernel": (("--after-args=--attention-backend TRITON_ATTN",), None),
}


def by_hand_s(given: argparse.Namespace, gsm8k_dir: Path) -> float:
    """The second server is not patched, which spares it any compiling."""
    began, questions = time.monotonic(), len(gsm8k.load(gsm8k_dir)["test"])
    for _ in range(2):
        with by_hand.served_from(given.venv, given.checkpoint, ARGS, given.folder / "by-hand") as url:
            asked = by_hand.lm_eval(url, gsm8k_dir, given.folder, concurrency=CONCURRENCY, chat=True)
        if asked != questions:
            sys.exit(f"lm_eval asked {asked} questions.")
    return time.monotonic() - began


def meets_its_goal(name: str, given: argparse.Namespace, against_s: float) -> bool:
    options, goal = WORKS[name]
    cost = timing.twinrun(
        *("run", "--runtime", "process", "--image", given.venv, "--model", given.checkpoint, "--chat"),
        *(f"--suite={name}" for name in SUITES),
        *(*options, "--json", "--", *ARGS),
        TWINRUN_HOME=given.folder / "home",
    )
    run = RunResult.model_validate_json(cost.out)
    [target] = run.targets
    starts = target.arms.before.starts + target.arms.after.starts
    passes = max((sum(suite.passes.values()) for suite in target.suites), default=0)
    added = sum(sum(suite.added.values()) for suite in target.suites)
    ratio, starting = cost.wall_s / against_s, run.time.starting_s if run.time else 0
    print(
        f"{name}: {target.verdict} in {cost.wall_s:.0f} s, {ratio:.2f} of by hand; {starts} starts, "
        f"which took {starting / cost.wall_s:.0%}; {passes} passes and {added} added questions.\n"
        f"  {run.time}\n  {[suite.figures for suite in target.suites[:1]]}",
        flush=True,
    )
    return target.verdict == "no_harm" and (ratio <= goal if goal else (starts, passes, added) == (1, 2, 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("venv", "checkpoint", "folder"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    given.folder.mkdir(parents=True)
    if (gsm8k_dir := load_settings().gsm8k_dir) is None:
        sys.exit("Set TWINRUN_GSM8K_DIR.")
    against_s = by_hand_s(given, gsm8k_dir)
    print(f"by hand: {against_s:.0f} s", flush=True)
    met = [meets_its_goal(name, given, against_s) for name in WORKS]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
