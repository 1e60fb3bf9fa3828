"""What a verdict costs on a GPU, beside two servers and `lm_eval` by hand.

Run it with `python -m benchmarks.gpu_time VENV CHECKPOINT FOLDER [-- SERVER ARGS]` on an idle GPU host, with
an instruct model in NVFP4 and TWINRUN_GSM8K_DIR set. FOLDER must be new. It exits 1 if a goal is missed.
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
BY_HAND = "by-hand"
_HARMLESS = PLANTED / "later" / "harmless"
# The later ones reuse stock.
CHANGES = {
    "first": ("--patch", _HARMLESS / "qkv-by-slices.yaml"),
    "further": ("--patch", _HARMLESS / "logits-in-float32.yaml"),
    "kernel": ("--after-args=--attention-backend TRITON_ATTN",),
}
GOALS = {"first": 0.9, "further": 0.45}
WORKS = ("first", BY_HAND, "further", "kernel")


def by_hand_s(given: argparse.Namespace, gsm8k_dir: Path) -> float:
    """The second server is not patched, which spares it any compiling."""
    began, questions, args = time.monotonic(), len(gsm8k.load(gsm8k_dir)["test"]), [*ARGS, *given.args]
    for caches in ("cold", "warm"):
        launched = time.monotonic()
        with by_hand.served_from(given.venv, given.checkpoint, args, given.folder / BY_HAND) as url:
            ready = time.monotonic()
            asked = by_hand.lm_eval(
                url, gsm8k_dir, given.folder, concurrency=CONCURRENCY, chat=True, fixed_shots=True
            )
            start_s, asking_s = ready - launched, time.monotonic() - ready
            print(f"{BY_HAND}: a {caches} start of {start_s:.0f} s, and {asking_s:.0f} s of lm_eval.")
        if asked != questions:
            sys.exit(f"lm_eval asked {asked} questions.")
    return time.monotonic() - began


def run_s(name: str, given: argparse.Namespace) -> tuple[float, bool]:
    """Also whether it passed with no start and no answer to spare."""
    home = given.folder / "home"
    needed_starts = 1 if home.exists() else 2
    cost = timing.twinrun(
        *("run", "--runtime", "process", "--image", given.venv, "--model", given.checkpoint, "--chat"),
        *("--fixed-shots", *(f"--suite={suite}" for suite in SUITES)),
        *(*CHANGES[name], "--json", "--", *ARGS, *given.args),
        TWINRUN_HOME=home,
    )
    (given.folder / f"{name}.json").write_text(cost.out)
    run = RunResult.model_validate_json(cost.out)
    [target] = run.targets
    starts = target.arms.before.starts + target.arms.after.starts
    passes = max((sum(suite.passes.values()) for suite in target.suites), default=0)
    added = sum(sum(suite.added.values()) for suite in target.suites)
    starting = (run.time.starting_s if run.time else 0) / cost.wall_s
    replay = [suite.figures.get("seconds") for suite in target.suites if suite.name == "replay"]
    print(
        f"{name}: {target.verdict} in {cost.wall_s:.0f} s; {starts} starts, which took {starting:.0%}; "
        f"{passes} passes and {added} added questions. The replay took {replay}.\n  {run.time}"
    )
    return cost.wall_s, (target.verdict, starts, passes, added) == ("no_harm", needed_starts, 2, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("venv", "checkpoint", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("args", nargs="*")
    parser.add_argument("--only", choices=WORKS, action="append")
    given = parser.parse_args()
    given.folder.mkdir(parents=True)
    if (gsm8k_dir := load_settings().gsm8k_dir) is None:
        sys.exit("Set TWINRUN_GSM8K_DIR.")
    seconds, met = {}, {}
    for name in given.only or WORKS:
        seconds[name], met[name] = (
            (by_hand_s(given, gsm8k_dir), True) if name == BY_HAND else run_s(name, given)
        )
    for name in seconds if BY_HAND in seconds else ():
        ratio = seconds[name] / seconds[BY_HAND]
        met[name] &= ratio <= GOALS.get(name, ratio)
        print(f"{name}: {seconds[name]:.0f} s, {ratio:.2f} of by hand{'' if met[name] else ', a miss'}.")
    sys.exit(not all(met.values()))


if __name__ == "__main__":
    main()
