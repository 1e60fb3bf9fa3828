"""Whether the replay places the faults planted in real vLLM, and clears the harmless patches.

Run it with `python -m benchmarks.replayed_faults FOLDER [PATTERN ...]`. Each patch gets a run of its own,
weight-only and with 4-bit activations. The results are kept in FOLDER, so that an interrupted benchmark goes
on where it stopped. docs/planted-faults.md has the method and the figures.
"""

import argparse
import re
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.planted_faults import PLANTED, print_table
from twinrun.records.results import TargetResult
from twinrun.runs.request import Request
from twinrun_service.cli.progress import console_progress
from twinrun_service.jobs import execute
from twinrun_service.settings import load_settings

MODES = {"weight-only": {}, "W4A4": {"TWINRUN_W4A4": "1"}}
SERVED = {"Image": "local:vllm-0.29.0", "Model": "local:smollm2-135m-nvfp4"}


@dataclass(frozen=True)
class Planted:
    """A patch's comments may say `Module: PATTERN`, and what to serve in place of the usual."""

    file: Path

    @property
    def is_fault(self) -> bool:
        return self.file.parent.name == "faults"

    @property
    def facts(self) -> dict[str, str]:
        return SERVED | dict(re.findall(r"^# (\w+): (.*)", self.file.read_text(), re.MULTILINE))

    def placed(self, result: TargetResult) -> bool:
        found = result.numerics
        return found.finding == "diverged" and fnmatch(found.module or "compiled", self.facts["Module"])


def judged(planted: Planted, mode: str, folder: Path) -> TargetResult:
    kept, facts = folder / mode / f"{planted.file.stem}.json", planted.facts
    if not kept.exists():
        request = Request(
            image=facts["Image"],
            model=facts["Model"],
            patch=[str(planted.file)],
            args=["--enforce-eager", "--max-model-len", "2048"],
            env=MODES[mode],
            suites=["replay"],
        )
        with console_progress() as progress:
            progress.say(f"{planted.file.stem}, {mode}")
            run = execute(request, load_settings().with_options(runtime="process", home=folder), progress)
            progress.say(f"{run.verdict}: {run.targets[0].reason}")
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(run.targets[0].model_dump_json())
    return TargetResult.model_validate_json(kept.read_text())


def summary(results: dict[Planted, TargetResult]) -> str:
    faults = {planted: result for planted, result in results.items() if planted.is_fault}
    inside = {planted: result for planted, result in faults.items() if "Module" in planted.facts}
    harmless = [result for planted, result in results.items() if not planted.is_fault]
    counts = {
        "faults inside the model not passed": [result.verdict.exit_code != 0 for result in inside.values()],
        "placed": [planted.placed(result) for planted, result in inside.items()],
        "other faults not passed": [r.verdict.exit_code != 0 for p, r in faults.items() if p not in inside],
        "harmless patches flagged": [result.numerics.finding == "diverged" for result in harmless],
        "given no_harm": [result.verdict == "no_harm" for result in harmless],
    }
    return "; ".join(f"{sum(each)} of {len(each)} {what}" for what, each in counts.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as `later/faults/*`")
    parser.add_argument("--mode", choices=MODES, action="append")
    given = parser.parse_args()
    files = sorted(file for kind in ("faults", "harmless") for file in PLANTED.glob(f"**/{kind}/*.yaml"))
    chosen = dict.fromkeys(
        Planted(file)
        for pattern in given.patterns
        for file in files
        if fnmatch(str(file.relative_to(PLANTED)), pattern)
    )
    for mode in given.mode or MODES:
        # Four-bit activations need a checkpoint in NVFP4.
        fitting = [each for each in chosen if not MODES[mode] or each.facts["Model"].endswith("nvfp4")]
        results = {planted: judged(planted, mode, given.folder) for planted in fitting}
        rows = [
            [planted.file.stem, result.verdict, result.numerics.finding, result.numerics.reason]
            for planted, result in results.items()
        ]
        print_table([f"Patch, {mode}", "Verdict", "Finding", "Reason"], rows)
        print(f"{mode}: {summary(results)}.\n", flush=True)


if __name__ == "__main__":
    main()
