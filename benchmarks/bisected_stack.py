"""How many starts of real vLLM it takes to find one planted fault among eight commits.

Run it with `python -m benchmarks.bisected_stack FOLDER`, where FOLDER is new. docs/stacks.md has the figures.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from benchmarks.planted_faults import ARGS, PLANTED
from benchmarks.replayed_faults import SERVED
from twinrun.patches import apply_patch, read_patch
from twinrun.records.bisections import BisectionResult
from twinrun.reports import terminal
from twinrun.runtimes.process.runtime import ProcessRuntime
from twinrun_service.settings import load_settings

ASKED = ["--suite", "replay", "--suite", "logprobs", "--limit", "16", "--long-tokens", "256"]
FAULT = "later/faults/one-layer-1-percent-low"
COMMITS = [
    "harmless/same-bits",
    "harmless/norm-by-division",
    "harmless/rotary-in-float64",
    "harmless/activation-in-float32",
    "harmless/scale-order",
    FAULT,
    "later/harmless/qkv-by-slices",
    "later/harmless/logits-in-float32",
]


def make_fork(folder: Path) -> None:
    """A repository with the files that the patches change, and a commit for each."""
    patches = {name: read_patch([PLANTED / f"{name}.yaml"]) for name in COMMITS}
    paths = sorted({path for patch in patches.values() for path in patch.paths})
    with closing(ProcessRuntime(load_settings().cache, print)) as runtime:
        files = dict(runtime.stock(SERVED["Image"], paths, []).files)

    def commit(subject: str) -> None:
        for path, data in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data or b"")
        git = ["git", "-C", str(folder), "-c", "user.name=twinrun", "-c", "user.email=t@example.invalid"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-q", "-m", subject]):
            subprocess.run([*git, *words], check=True)

    commit("Stock")
    for name, patch in patches.items():
        applied = apply_patch(patch, files)
        if applied.status != "applies":
            raise SystemExit(f"{name} is {applied.status}: {' '.join(applied.problems)}")
        files |= {change.path: change.after for change in applied.changes}
        commit(Path(name).name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.absolute()
    if not (folder / "fork").exists():
        make_fork(folder / "fork")
    stack = f"{folder / 'fork'}:HEAD~{len(COMMITS)}..HEAD"
    served = ["--image", SERVED["Image"], "--model", SERVED["Model"], "--runtime", "process", "--fresh"]
    words = ["bisect", "--json", "--patch", stack, *served, *ASKED, "--", *ARGS]
    env, began = os.environ | {"TWINRUN_HOME": str(folder / "home")}, time.monotonic()
    done = subprocess.run(
        [Path(sys.executable).with_name("twinrun"), *words], stdout=subprocess.PIPE, env=env
    )
    (folder / "bisection.json").write_bytes(done.stdout)
    found = BisectionResult.model_validate_json(done.stdout)
    print(terminal.plain(terminal.bisection(found)))
    print(f"The fault is commit {COMMITS.index(FAULT) + 1}. It took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
