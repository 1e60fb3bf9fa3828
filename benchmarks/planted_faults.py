"""Which faults planted in real vLLM twinrun catches, and whether it flags harmless patches.

Run it with `python -m benchmarks.planted_faults FOLDER`. Each result is kept in FOLDER, so that an
interrupted run goes on where it stopped. docs/planted-faults.md has the method and the figures.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.kept_stock import judge_patch, read_samples, write_samples
from benchmarks.peer_rules import PEER_RULES
from twinrun.records.results import TargetResult
from twinrun.records.verdicts import Verdict
from twinrun.reports import phrases
from twinrun.runs.request import Protocol, Request
from twinrun_service.cli.progress import console_progress
from twinrun_service.jobs import workplace_for
from twinrun_service.settings import load_settings

PLANTED = Path(__file__).parent / "planted"
FAULTS = sorted((PLANTED / "faults").glob("*.yaml"))
HARMLESS = sorted((PLANTED / "harmless").glob("*.yaml"))
FOR_GSM8K = ("scale-10-percent-low", "rotary-in-bfloat16", "decode-position-off-by-one")
ARGS = ["--enforce-eager", "--max-model-len", "2048"]
SERVED = Request(image="local:vllm-0.29.0", args=ARGS)
LOGPROB_SUITES = ("logprobs", "logprobs-long", "logprobs-decode")
CAUGHT = (Verdict.BROKE, Verdict.REGRESSED)


def judged(patch: Path, request: Request, folder: Path, passes: int | None = None) -> TargetResult:
    kept = folder / f"{patch.stem}.json"
    if not kept.exists():
        folder.mkdir(parents=True, exist_ok=True)
        settings = load_settings().with_options(runtime="process", request_timeout=3600, max_passes=passes)
        workplace = replace(workplace_for(settings, patch.stem), artifacts=folder / patch.stem)
        with console_progress() as progress:
            progress.say(patch.stem)
            patched = request.model_copy(update={"patch": [str(patch)]})
            result, answers = judge_patch(patched, folder / "stock.jsonl", workplace, progress)
            progress.say(f"{result.verdict}: {result.reason}")
        write_samples(kept.with_suffix(".jsonl"), answers)
        kept.write_text(result.model_dump_json())
    return TargetResult.model_validate_json(kept.read_text())


def by_logprobs(folder: Path) -> None:
    request = SERVED.model_copy(
        update={
            "model": "local:smollm2-135m-nvfp4",
            "suites": ["logprobs"],
            "protocol": Protocol(long_tokens=1024),
        }
    )
    results = {patch: judged(patch, request, folder) for patch in (*FAULTS, *HARMLESS)}
    rows = []
    for patch, result in results.items():
        cells = []
        for suite in LOGPROB_SUITES:
            deltas = [delta for delta in result.deltas if delta.suite.partition(" ")[0] == suite]
            mark = "**" if deltas and deltas[-1].verdict is Verdict.REGRESSED else ""
            cells.append(f"{mark}{deltas[-1].delta:+.4f}{mark}" if deltas else "")
        rows.append([patch.stem, "fault" if patch in FAULTS else "harmless", *cells, result.verdict])
    print_table(["Patch", "Kind", *LOGPROB_SUITES, "Verdict"], rows)
    missed = [patch.stem for patch in FAULTS if results[patch].verdict not in CAUGHT]
    flagged = [patch.stem for patch in HARMLESS if results[patch].verdict in CAUGHT]
    print(
        f"Caught {len(FAULTS) - len(missed)} of {len(FAULTS)} faults. Missed: {', '.join(missed) or 'none'}."
    )
    print(f"Flagged {len(flagged)} of {len(HARMLESS)} harmless patches: {', '.join(flagged) or 'none'}.\n")


def by_gsm8k(folder: Path, questions: int) -> None:
    request = SERVED.model_copy(
        update={
            "model": "local:smollm2-1.7b-nvfp4",
            "env": {"VLLM_CPU_KVCACHE_SPACE": "6"},
            "suites": ["gsm8k"],
            "protocol": Protocol(limit=questions, chat=True, fixed_shots=True, concurrency=64),
        }
    )
    rows = []
    for name in FOR_GSM8K:
        # Stock's answers are replayed, so a second pass would not be a second try.
        result = judged(PLANTED / "faults" / f"{name}.yaml", request, folder, passes=1)
        delta = result.deltas[0]
        before, after = (
            {sample.question: sample.scores[delta.metric] for sample in read_samples(file) if sample.scores}
            for file in (folder / "stock.jsonl", folder / f"{name}.jsonl")
        )
        scores = [np.array([arm[question] for question in after]) for arm in (before, after)]
        alarms = ["alarm" if rule(*scores) else "pass" for rule in PEER_RULES.values()]
        moved = f"{phrases.amount(delta.before, delta.unit)} to {phrases.amount(delta.after, delta.unit)}"
        rows.append([name, moved, f"{delta.worse} / {delta.better} of {delta.n}", *alarms, result.verdict])
    print_table(["Fault", "GSM8K", "Lost / gained", *PEER_RULES, "twinrun, GSM8K alone"], rows)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--questions", type=int, default=96, help="of GSM8K on SmolLM2-1.7B; 0 leaves that out"
    )
    arguments = parser.parse_args()
    by_logprobs(arguments.folder / "logprobs")
    if arguments.questions:
        by_gsm8k(arguments.folder / f"gsm8k-{arguments.questions}", arguments.questions)


if __name__ == "__main__":
    main()
