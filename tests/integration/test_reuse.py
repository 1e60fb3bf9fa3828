"""Reusing a stock arm between runs, on the stand-in."""

import json
import shutil
from pathlib import Path

import pytest
from sqlalchemy import delete

from tests.standin import installs, serve, write_problems
from tests.standin.installs import BREAKS_LOADING, GAINS_A_TENTH, HARMLESS, LOSES_A_TENTH
from twinrun.records.targets import Override
from twinrun.reports import markdown
from twinrun.runs.request import Protocol, Request
from twinrun_service.answers import answers
from twinrun_service.jobs import execute
from twinrun_service.store import Store, open_database, tables

pytestmark = pytest.mark.slow

ANOTHER_FILE = ("server.py", "self.dead = False", "self.dead = bool()")
GSM8K = dict(suites=["gsm8k"], env={"STANDIN_ACCURACY": "0.8"})


@pytest.fixture(autouse=True)
def one_pass(bench):
    """How many passes stock gives in advance depends on how long its start took."""
    bench.set(max_passes=1)


def starts(target):
    return target.arms.before.starts, target.arms.after.starts


def test_a_further_fix_starts_only_its_own_arm(bench):
    first = bench.run(HARMLESS, **GSM8K)
    second = bench.run(GAINS_A_TENTH, ANOTHER_FILE, **GSM8K)
    [target] = second.targets
    assert (starts(target), target.verdict) == ((0, 1), "improved")
    assert target.arms.before.reused.run == first.id
    assert target.deltas[0].before == first.targets[0].deltas[0].before
    assert target.arms.before.kernels == first.targets[0].arms.before.kernels != []
    assert [
        (file.sha256 == file.sha256_before, file.imported) for file in target.arms.before.patched_files
    ] == [(True, None)] * 2
    assert f"reuses the answers that run {first.id} stored" in markdown.comment(second)
    shutil.rmtree(bench.settings.artifacts_of(first.id))
    assert "startup complete" in (bench.settings.artifacts_of(second.id) / "default/before-1.log").read_text()


def test_fresh_starts_stock_and_is_in_the_command(bench):
    bench.run(HARMLESS)
    run = bench.run(HARMLESS, fresh=True)
    assert starts(run.targets[0]) == (1, 1)
    assert "--fresh" in run.command


@pytest.mark.parametrize(
    "change",
    [
        {"args": "--enforce-eager --max-model-len 4000"},
        {"env": {"STANDIN_DELAY": "0"}},
        {"protocol": Protocol(limit=9)},
        {"protocol": Protocol(limit=8, fixed_shots=True)},
        {"protocol": Protocol(limit=8, concurrency=2)},
        {"protocol": Protocol(limit=8, max_tokens=99)},
        {"suites": ["gsm8k", "loads"]},
    ],
    ids=str,
)
def test_whatever_could_change_the_answers_starts_stock(bench, change):
    usual = dict(suites=["gsm8k"], protocol=Protocol(limit=8))
    bench.run(HARMLESS, **usual)
    assert starts(bench.target(HARMLESS, **usual | change)) == (1, 1)


def test_another_checkpoint_installation_variable_or_data_starts_stock(bench, tmp_path, monkeypatch):
    bench.image = str(installs.make_venv(tmp_path / "venv"))
    bench.model = shutil.copytree(bench.model, tmp_path / "checkpoint").as_posix()
    data = write_problems(tmp_path / "data", test=8, train=8)
    bench.set(gsm8k_dir=data, max_passes=1, max_added_questions=0)
    site = Path(bench.image, installs.host.SITE_PACKAGES)

    def change_a_training_problem():
        with (data / "train.jsonl").open("a") as file:
            print(json.dumps({"question": "What is 1 and 1?", "answer": "#### 2"}), file=file)

    def stock_starts():
        return bench.target(
            HARMLESS, suites=["gsm8k"], protocol=Protocol(fixed_shots=True)
        ).arms.before.starts

    assert [stock_starts(), stock_starts()] == [1, 0]
    for change in (
        lambda: Path(bench.model, "config.json").write_text("{ }"),
        lambda: (site / "vllm/table.json").write_text("{}"),
        lambda: (site / "torch-2.0.dist-info").mkdir(),
        lambda: monkeypatch.setenv("VLLM_ATTENTION_BACKEND", "other"),
        lambda: monkeypatch.setenv("PYTHONPATH", str(data)),
        lambda: (data / "plugin.py").touch(),
        change_a_training_problem,
    ):
        change()
        assert stock_starts() == 1
    monkeypatch.setenv("CI_JOB_ID", "7")
    assert stock_starts() == 0


def test_fewer_suites_and_another_margin_reuse_the_same_arm(bench):
    bench.run(HARMLESS, suites=["loads", "gsm8k"])
    bench.set(margin=0.1)
    assert starts(bench.target(HARMLESS, suites=["gsm8k"])) == (0, 1)


def test_a_stored_arm_below_a_new_floor_is_asked_again(bench):
    bench.run(HARMLESS, **GSM8K)
    target = bench.target(GAINS_A_TENTH, **GSM8K, protocol=Protocol(floor=0.85))
    assert (target.verdict, target.arms.before.failure, target.arms.before.reused) == (
        "fixed",
        "below_floor",
        None,
    )


def test_an_arm_that_failed_or_left_a_question_unanswered_is_not_kept(bench, monkeypatch):
    # Variables of the stand-in's own are no part of the key.
    monkeypatch.setenv("STANDIN_DIE", "no weights")
    assert bench.target(HARMLESS).arms.before.failure == "did_not_start"
    monkeypatch.delenv("STANDIN_DIE")
    assert starts(bench.target(HARMLESS)) == (1, 1)
    too_long = write_problems(bench.folder / "data", test=40, train=9)
    with (too_long / "test.jsonl").open("a") as file:
        print(json.dumps({"question": "1 " * 5000, "answer": "#### 2"}), file=file)
    bench.set(gsm8k_dir=too_long, max_passes=1)
    [suite] = bench.target(HARMLESS, suites=["gsm8k"]).suites
    assert (suite.failed_requests["before"], suite.sample_keys) == (1, {})


def test_endpoints_are_never_reused(bench):
    with serve() as before, serve() as after:
        request = Request(
            before=Override(image=before.url), after=Override(image=after.url), suites=["loads"]
        )
        runs = [execute(request, bench.settings, bench.progress) for _ in range(2)]
    assert runs[1].targets[0].arms.before.reused is None
    assert runs[0].targets[0].suites[0].sample_keys == {}


def test_null_runs_expected_failures_and_other_files_start_stock(bench, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    bench.run(HARMLESS)
    assert starts(bench.target(null=True)) == (1, 1)
    expecting = bench.fix(HARMLESS, "{name: t, suites: [loads], expect: {failure: did_not_start}}")
    assert starts(bench.target(fix=expecting)) == (1, 1)
    draft = """--enforce-eager --speculative-config '{"model": "some/draft"}'"""
    assert [bench.target(HARMLESS, args=draft).arms.before.starts for _ in range(2)] == [1, 1]


@pytest.mark.parametrize("days", [0, 1e-9])
def test_answers_that_are_too_old_are_not_reused(bench, days):
    bench.run(HARMLESS)
    bench.set(reuse_days=days)
    assert starts(bench.target(HARMLESS)) == (1, 1)


def test_a_baseline_whose_samples_are_gone_is_not_reused(bench):
    bench.run(HARMLESS)
    with open_database(bench.settings) as engine, engine.begin() as connection:
        connection.execute(delete(tables.samples))
    assert starts(bench.target(HARMLESS)) == (1, 1)


@pytest.mark.parametrize(("edit", "verdict"), [(LOSES_A_TENTH, "regressed"), (BREAKS_LOADING, "broke")])
def test_a_bad_verdict_rests_on_a_fresh_stock_arm(bench, edit, verdict):
    bench.run(HARMLESS, **GSM8K)
    target = bench.target(edit, **GSM8K)
    assert (target.verdict, starts(target), target.arms.before.reused) == (verdict, (1, 1), None)
    assert [(bool(a.reused), a.superseded) for a in target.arms.before.attempts] == [
        (True, True),
        (False, False),
    ]
    assert any("asked afresh" in note for note in target.notes)


def test_a_regression_that_only_stale_answers_show_is_not_reported(bench, monkeypatch):
    monkeypatch.setenv("STANDIN_ACCURACY", "0.95")
    bench.run(HARMLESS, suites=["gsm8k"])
    monkeypatch.setenv("STANDIN_ACCURACY", "0.7")
    run = bench.run(HARMLESS, suites=["gsm8k"])
    [target] = run.targets
    assert (target.verdict, target.deltas[0].delta) == ("no_harm", 0)
    with open_database(bench.settings) as engine:
        [pair] = answers(Store(engine), run, target, target.suites[0], ["0"])
    assert {sample.attempt for sample in pair.before} == {2}
    assert bench.target(HARMLESS, suites=["gsm8k"]).arms.before.reused.run == run.id


def test_a_collapse_that_only_stale_answers_show_is_not_reported(bench, monkeypatch):
    bench.run(HARMLESS, suites=["gsm8k"])
    monkeypatch.setenv("STANDIN_COLLAPSE", "loop")
    monkeypatch.setenv("STANDIN_COLLAPSE_SHARE", "0.5")
    target = bench.target(HARMLESS, suites=["gsm8k"])
    assert (target.verdict, [a.failure for a in target.arms.after.attempts]) == (
        "no_harm",
        ["collapsed", None],
    )


def test_stock_that_fails_when_asked_to_confirm_does_not_make_the_patch_a_fix(bench, monkeypatch):
    bench.run(HARMLESS, **GSM8K)
    monkeypatch.setenv("STANDIN_DIE", "no weights")
    target = bench.target(LOSES_A_TENTH, installs.MENDS_LOADING, **GSM8K)
    assert (target.verdict, target.arms.after.status) == ("undecided", "sound")
    assert "not confirmed" in target.reason


def test_stock_is_started_only_for_the_passes_that_are_not_stored(bench):
    noisy = dict(suites=["gsm8k"], env={"STANDIN_FLIPS": "0.2"})
    bench.set(margin=0.001, alpha=1e-6, max_passes=1, max_added_questions=0)
    first = bench.run(HARMLESS, **noisy)
    bench.set(max_passes=4)
    second, third = (bench.run(HARMLESS, **noisy) for _ in range(2))
    assert [starts(run.targets[0]) for run in (second, third)] == [(1, 1), (0, 1)]
    assert [run.targets[0].deltas[0].passes_before for run in (first, second, third)] == [1, 4, 4]
    origin = third.targets[0].arms.before.reused
    assert (origin.run, origin.asked_at) == (second.id, first.created_at)


def test_the_phases_of_a_run_add_up_to_its_time(bench):
    run = bench.run(HARMLESS, env={"STANDIN_START_DELAY": "1", "STANDIN_DELAY": "0.5"})
    phases = run.time.model_dump(exclude={"gpu_s"})
    assert sum(phases.values()) == pytest.approx((run.finished_at - run.created_at).total_seconds(), rel=0.25)
    assert (run.time.starting_s >= 2, run.time.asking_s >= 1, run.time.gpu_s) == (True, True, 0)
    assert "Time: " in markdown.comment(run)
