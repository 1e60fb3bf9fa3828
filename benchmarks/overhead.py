"""What twinrun itself costs, against the tests' stand-in server, which answers at once."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import by_hand, timing
from benchmarks.by_hand import MODEL
from tests.standin import serve
from twinrun.records.results import RunResult
from twinrun.suites import gsm8k

_CONCURRENCY = 32
_TIMES = 10
# A question's name, and two scores on each of two arms in Python's dictionaries, with room to spare.
_SCORES_BYTES = 1000


class Figure(NamedTuple):
    name: str
    value: float
    goal: float
    parts: str


def figures(folder: Path, gsm8k_dir: Path, rounds: int) -> Iterator[Figure]:
    folder.mkdir(parents=True, exist_ok=True)
    helps = sorted(timing.twinrun("--help").wall_s for _ in range(9))
    yield Figure("`twinrun --help`, s", median(helps), 0.5, f"{helps[0]:.2f} to {helps[-1]:.2f} s")
    questions = len(gsm8k.load(gsm8k_dir)["test"])
    with tempfile.TemporaryDirectory(dir=folder) as name, serve(MODEL) as one, serve(MODEL) as other:
        before, after = one.url, other.url
        work, ours, theirs = Path(name), [], []
        for _ in range(rounds):
            ours.append(_run(work, gsm8k_dir, before, after, questions))
            began = time.monotonic()
            for url in (before, after):
                by_hand.lm_eval(url, gsm8k_dir, work, concurrency=_CONCURRENCY)
            theirs.append(time.monotonic() - began)
        pairs = [(cost.wall_s, seconds) for cost, seconds in zip(ours, theirs, strict=True)]
        parts = ", ".join(f"{a:.1f} / {b:.1f} s" for a, b in pairs)
        yield Figure("`twinrun run` against `lm_eval` twice", median(a / b for a, b in pairs), 1, parts)
        small = median(cost.peak_bytes for cost in ours)
        large = _run(work, _repeated(gsm8k_dir, work), before, after, _TIMES * questions).peak_bytes
        parts = f"{small / 1e6:.0f} MB at {questions:,}, {large / 1e6:.0f} MB at {_TIMES * questions:,}"
        each = (large - small) / ((_TIMES - 1) * questions)
        yield Figure("peak memory for each further question, bytes", each, _SCORES_BYTES, parts)
        yield _collapse(work, gsm8k_dir, before, questions)


def _run(folder: Path, gsm8k_dir: Path, before: str, after: str, questions: int) -> timing.Cost:
    cost = _compare(folder, gsm8k_dir, before, after)
    [target] = RunResult.model_validate_json(cost.out).targets
    if [delta.n for delta in target.deltas[:1]] != [questions]:
        sys.exit(f"twinrun did not ask every question: {target.reason}")
    return cost


def _compare(folder: Path, gsm8k_dir: Path, before: str, after: str) -> timing.Cost:
    return timing.twinrun(
        *("run", "--before", before, "--after", after, "--suite", "gsm8k", "--concurrency", _CONCURRENCY),
        *("--max-passes", 1, "--max-added-questions", 0, "--json"),
        TWINRUN_HOME=tempfile.mkdtemp(dir=folder),
        TWINRUN_GSM8K_DIR=gsm8k_dir,
    )


def _collapse(folder: Path, gsm8k_dir: Path, sound: str, questions: int) -> Figure:
    """Counted by the server, so with the requests that were abandoned."""
    counts = {}
    for kind in ("repeat", "loop", "empty"):
        with serve(MODEL, collapse=kind, delay=0.2) as server:
            [target] = RunResult.model_validate_json(
                _compare(folder, gsm8k_dir, sound, server.url).out
            ).targets
        if target.arms.after.failure != "collapsed":
            sys.exit(f"twinrun missed the collapse `{kind}`: {target.reason}")
        counts[kind] = len(server.requests)
    parts = ", ".join(f"{kind} {count}" for kind, count in counts.items())
    return Figure("requests that a collapsed arm gets", max(counts.values()), questions // 10, parts)


def _repeated(gsm8k_dir: Path, folder: Path) -> Path:
    splits = gsm8k.load(gsm8k_dir)
    splits["test"] = [
        problem | {"question": f"{problem['question']} (Take {number}.)"}
        for number in range(_TIMES)
        for problem in splits["test"]
    ]
    for split, problems in splits.items():
        (folder / f"{split}.jsonl").write_text("".join(f"{json.dumps(problem)}\n" for problem in problems))
    return folder
