"""Made-up nights and runs, in any number, like those of a team that tests each shipped fix nightly."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from sqlalchemy import Engine, Table, insert, select, text, true

from twinrun.fixes.folders import shipped_fixes
from twinrun.records.deltas import Delta
from twinrun.records.results import ArmResult, Arms, Role, RunResult, SuiteResult, TargetResult
from twinrun.records.samples import Sample
from twinrun.records.verdicts import Verdict
from twinrun.runs.journal import Account, Entry, Step
from twinrun.suites.audio import clips
from twinrun.suites.audio.listening import Listening
from twinrun.suites.logprobs import gaps
from twinrun_service.nightly.findings import Against, Check, Night, finding_of, reason_of
from twinrun_service.nightly.schedules import Schedule
from twinrun_service.store import tables
from twinrun_service.store.archive import RunArchive
from twinrun_service.store.claims import Claim
from twinrun_service.store.rows import row_of

FIXES, WATCHED, TARGET = list(shipped_fixes())[:5], ["dense", "experts"], "nvfp4"
SCHEDULE = Schedule.model_validate(
    dict(
        name="nightly",
        cron="30 2 * * *",
        image="vllm/vllm-openai:nightly",
        release="vllm/vllm-openai:v0.29.0",
    )
    | dict(fixes=FIXES, watch=[{"name": name, "model": f"team/{name}"} for name in WATCHED])
)
RUNS_A_NIGHT = 10
LARGE_RUN, FIRST_RUN = "f" * 12, "e" * 12

_ROLES: tuple[Role, ...] = ("before", "after")
_METRIC, _QUESTIONS, _CLIP_S, _TOKENS = "exact_match,strict-match", 1319, 260, 2048
_LOGPROBS = {"logprobs": "nll", "logprobs-long": "late_nll", "logprobs-decode": "decode_gap"}
_PROMPT = "Question: Ada has some shells and finds more. How many has she now?\nAnswer: " + "She adds. " * 60
_PATCH = "--- a/vllm/model.py\n+++ b/vllm/model.py\n@@ -1,100 +1,100 @@\n" + " same\n-old\n+new\n" * 50


def fill(engine: Engine, nights: int, questions: int) -> list[str]:
    """Each run has `questions` on two arms. The database copies them from the first run."""
    rows: dict[Table, list[dict[str, Any]]] = defaultdict(list)
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    for number in range(nights):
        for table, row in _night(number, today - timedelta(days=number)):
            rows[table].append(row)
    first = _run(FIRST_RUN, today - timedelta(days=nights), None, [TARGET], 0)
    _store(engine, first, {role: list(_answers(role, questions, 1)) for role in _ROLES})
    samples, targets = tables.samples, tables.targets
    copied = [column for column in samples.c if column.name not in ("id", "run_id", "target")]
    copies = select(targets.c.run_id, targets.c.name, *copied).join_from(targets, samples, true())
    copies = copies.where(samples.c.run_id == FIRST_RUN, targets.c.position == 0)
    with engine.begin() as connection:
        if engine.name == "postgresql":
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
        for table, own in rows.items():
            connection.execute(insert(table), own)
        copies = copies.where(targets.c.run_id.not_in([FIRST_RUN, LARGE_RUN])).order_by(targets.c.run_id)
        connection.execute(
            insert(samples).from_select(["run_id", "target", *(c.name for c in copied)], copies)
        )
    return [row["id"] for row in rows[tables.runs]]


def add_large_run(engine: Engine, folder: Path, *, passes: int) -> None:
    """All of GSM8K several times, texts of 2,048 tokens, twenty clips of 260 s, and a long log."""
    run = _run(LARGE_RUN, datetime.now(UTC), FIXES[0], [TARGET], 0)
    [target] = run.targets
    target = target.model_copy(update={"suites": [*target.suites, SuiteResult(name="speech")]})
    noise = np.random.default_rng(0).normal(0, 0.05, _CLIP_S * 24_000)
    (folder / TARGET).mkdir(parents=True)
    soundfile.write(folder / "clip.flac", noise, 24_000)
    clip = clips.keep(folder, (folder / "clip.flac").read_bytes(), ".flac")
    (folder / TARGET / "after-1.log").write_text(
        "INFO 01-02 03:04:05 [loggers.py:1] Engine 000: busy\n" * 50_000
    )
    samples = {role: [*_answers(role, _QUESTIONS, passes), *_texts(role), *_speech(clip)] for role in _ROLES}
    _store(engine, run.model_copy(update={"targets": [target]}), samples)


def _night(number: int, tick: datetime) -> Iterator[tuple[Table, dict[str, Any]]]:
    subjects: list[tuple[str, Against]] = [(fix, "stock") for fix in FIXES]
    subjects += [(name, "last_good") for name in WATCHED] + [(name, "release") for name in WATCHED]
    checks = []
    for index in range(RUNS_A_NIGHT):
        run_id, when = _digest(f"{number} {index}")[:12], tick + timedelta(minutes=index)
        if index < len(subjects):
            name, against = subjects[index]
            fix, names = (name, [TARGET, "control"]) if against == "stock" else (None, [name])
            run = _run(run_id, when, fix, names, number).model_copy(update={"schedule": SCHEDULE.name})
            found = {"finding": finding_of(against, run, None), "reason": reason_of(run)}
            checks.append(Check.model_validate({"subject": name, "against": against, "run": run_id, **found}))
        else:
            run = _run(run_id, when, None, ["default"], number)
        yield from _rows(run)
    image = f"vllm/vllm-openai@sha256:{_digest(str(number // 3))}"
    night = Night(
        id=f"{number:012}", schedule=SCHEDULE.name, tick=tick, image=image, finished_at=tick, checks=checks
    )
    yield tables.nights, row_of(tables.nights, night)


def _rows(run: RunResult) -> Iterator[tuple[Table, dict[str, Any]]]:
    yield tables.runs, row_of(tables.runs, run, without={"targets"})
    yield tables.jobs, {"run_id": run.id, "claims": 1}
    for position, target in enumerate(run.targets):
        row, key = row_of(tables.targets, target, {"arms", "suites", "deltas"}), {"run_id": run.id}
        yield tables.targets, row | key | {"position": position}
        key["target"] = target.name
        for role, arm in target.arms.by_role():
            yield tables.arms, row_of(tables.arms, arm) | key | {"role": role}
        for table, parts in ((tables.suites, target.suites), (tables.deltas, target.deltas)):
            yield from ((table, row_of(table, part) | key | {"position": i}) for i, part in enumerate(parts))


def _run(run_id: str, when: datetime, fix: str | None, names: list[str], night: int) -> RunResult:
    chance = random.Random(run_id)
    verdict = Verdict.REGRESSED if chance.random() < 0.06 else Verdict.FIXED if fix else Verdict.NO_HARM
    return RunResult.model_validate(
        dict(id=run_id, title=fix or names[0], fix=fix, status="finished", verdict=verdict, created_at=when)
        | dict(finished_at=when, command="twinrun run", runtime="docker", margin=0.01, alpha=0.012)
        | dict(patch=dict(origin="change.diff", sha256=_digest(_PATCH), text=_PATCH), twinrun_version="0")
        | dict(targets=[_target(name, verdict, chance, night) for name in names])
    )


def _target(name: str, verdict: Verdict, chance: random.Random, night: int) -> TargetResult:
    digest = f"sha256:{_digest(str(night // 3))}"
    arm = ArmResult(status="sound", image=SCHEDULE.image, base_digest=digest, model=f"team/{name}")
    loss = 0.03 if verdict is Verdict.REGRESSED else 0
    deltas = [_delta("gsm8k", _METRIC, chance.gauss(0.89, 0.002), chance.gauss(-loss, 0.002), 0.007)]
    deltas += [
        _delta(suite, metric, 1.2, chance.gauss(0, 0.001), 0.003, unit="nats", higher_is_better=False)
        for suite, metric in _LOGPROBS.items()
    ]
    changed = [str(number) for number in range(60)]
    gsm8k = SuiteResult(name="gsm8k", lost=changed[:30], gained=changed[30:], unstable=changed[20:])
    suites = [gsm8k, *(SuiteResult(name=suite, figures=_FIGURES) for suite in _LOGPROBS)]
    said = dict(reason="A made-up reason.", evidence="made up", control=name == "control")
    return TargetResult.model_validate(
        dict(name=name, verdict=verdict, arms=Arms(before=arm, after=arm), deltas=deltas, suites=suites)
        | said
    )


def _delta(suite: str, metric: str, before: float, change: float, reach: float, **more: Any) -> Delta:
    return Delta.model_validate(
        dict(suite=suite, metric=metric, primary=True, before=before, after=before + change, delta=change)
        | dict(low=change - reach, high=change + reach, p_value=0.5, n=_QUESTIONS, worse=30, better=30)
        | dict(verdict="regressed" if change < -0.02 else "no_harm", margin=0.01, **more)
    )


def _answers(role: Role, questions: int, passes: int) -> Iterator[Sample]:
    for number in range(passes * questions):
        pass_number, question = divmod(number, questions)
        said = "12" if role == "before" or question >= 30 else "13"
        yield Sample(
            suite="gsm8k",
            question=str(question),
            pass_number=pass_number + 1,
            prompt=f"{_PROMPT}\n\n" * 5 + f"Question: How many shells has Ada on day {question}?\nAnswer:",
            answer="She has 5 shells and finds 7 more. " * 5 + f"That makes {said}.\n#### {said}",
            scores={_METRIC: float(said == "12")},
            detail={"target": "5 + 7 = 12\n#### 12", "extracted": {"strict-match": said}},
        )


def _reading(seed: int) -> gaps.Reading:
    return gaps.Reading(
        np.random.default_rng(seed).normal(-1.2, 0.01, _TOKENS).round(5).tolist(), [7] * _TOKENS
    )


def _texts(role: Role) -> Iterator[Sample]:
    for question in range(48):
        detail: dict[str, Any] = {"tokens_sha256": "the same", **_reading(_ROLES.index(role))._asdict()}
        asked = dict(suite="logprobs-long", question=str(question), prompt=_PROMPT * 12)
        yield Sample.model_validate(asked | {"scores": {"late_nll": 1.2}, "detail": detail})


def _speech(clip: str) -> Iterator[Sample]:
    window = dict.fromkeys(["level_db", "silent_share", "flatness", "repetition", "words", "confidence"], 0)
    windows = [
        window | dict(start_s=start, end_s=start + 10, quality=3.8, error_rate=0, fault=None, bad=False)
        for start in range(0, _CLIP_S - 5, 5)
    ]
    judge = dict(whisper="none", whisper_revision="", dnsmos_sha256="", libraries={}, scorer_version=0)
    known = dict(
        duration_s=_CLIP_S, faults=[], bad_share=0, error_unit="word", transcript=_PROMPT * 5, notes=[]
    )
    required = dict.fromkeys(name for name, field in Listening.model_fields.items() if field.is_required())
    heard = Listening.model_validate(required | known | dict(windows=windows, judge=judge))
    for question in range(20):
        detail: dict[str, Any] = {
            "clip": clip,
            "finding": "Sound.",
            "listening": heard.model_dump(mode="json"),
        }
        yield Sample(suite="speech", question=str(question), answer=_PROMPT * 5, detail=detail)


def _store(engine: Engine, run: RunResult, samples: dict[Role, list[Sample]]) -> None:
    claim = Claim(engine, run.id, "a worker")
    claim.begin(run.model_copy(update={"status": "running", "verdict": None}))
    for role, own in samples.items():
        RunArchive(claim).keep(TARGET, "", Entry(Step(role=role, attempt=1, account=Account()), own))
    claim.add_target(run.targets[0])
    claim.end()


def _digest(words: str) -> str:
    return hashlib.sha256(words.encode()).hexdigest()


_FIGURES = gaps.between([(_reading(0), _reading(1))])
