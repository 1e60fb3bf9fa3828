"""A run that is cut off at any step, and taken up by another process, ends as if it had not been."""

import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from tests.integration.conftest import Quiet
from tests.standin.installs import BREAKS_LOADING, HARMLESS, LOSES_A_TENTH, MENDS_LOADING, write_diff
from twinrun_service.errors import Superseded
from twinrun_service.execution.heartbeat import Heartbeat
from twinrun_service.execution.reporting import Reporter
from twinrun_service.jobs import carry_out
from twinrun_service.orders import Submission
from twinrun_service.queue import open_queue
from twinrun_service.store import Store
from twinrun_service.store.archive import RunArchive
from twinrun_service.store.claims import Claim

pytestmark = pytest.mark.slow


def run_in_pieces(bench, monkeypatch, edit, between=lambda: None, **fields):
    """Each try is cut off just after it has stored one step."""
    keep, stopping = RunArchive.keep, threading.Event()

    def keep_and_stop(*arguments):
        keep(*arguments)
        raise Superseded

    monkeypatch.setattr(RunArchive, "keep", keep_and_stop)
    patch = Path(write_diff(bench.folder / "change.diff", edit)).read_text()
    served = {"image": bench.image, "model": bench.model, "args": "--enforce-eager", "inspect": False}
    with open_queue(bench.settings) as queue, Heartbeat(queue.engine, 600, takes_runs=True) as heartbeat:
        run_id, store = queue.submit(Submission(**served, patch=patch, **fields).order()), Store(queue.engine)
        while (claim := Claim(queue.engine, run_id, heartbeat.id)).take():
            with suppress(Superseded):
                carry_out(claim, heartbeat, bench.settings, Reporter(Quiet(), stopping))
            between()
        return store.run(run_id).targets[0], list(store.samples(run_id))


def test_no_pass_is_asked_twice_and_the_delta_is_the_same(bench, monkeypatch):
    [whole] = bench.run(LOSES_A_TENTH, suites=["loads", "gsm8k"]).targets
    target, samples = run_in_pieces(bench, monkeypatch, LOSES_A_TENTH, suites=["loads", "gsm8k"], fresh=True)
    assert target.verdict == whole.verdict == "regressed"
    shown = {"before", "after", "worse", "better", "n"}
    assert target.deltas[0].model_dump(include=shown) == whole.deltas[0].model_dump(include=shown)
    assert set(Counter((s.role, s.suite, s.pass_number, s.question) for s in samples).values()) == {1}
    assert [attempt.interrupted for attempt in target.arms.after.attempts] == [True, True, False]
    # The last start was asked no sum, so this is known only from an interrupted one.
    assert target.arms.after.patched_files == whole.arms.after.patched_files


@pytest.mark.parametrize(
    ("edit", "verdict", "reused"), [(HARMLESS, "no_harm", True), (LOSES_A_TENTH, "regressed", False)]
)
def test_reusing_stock_and_confirming_go_on_from_any_step(bench, monkeypatch, edit, verdict, reused):
    bench.run(HARMLESS, suites=["loads", "gsm8k"])
    target, samples = run_in_pieces(bench, monkeypatch, edit, suites=["loads", "gsm8k"])
    assert (target.verdict, bool(target.arms.before.reused), target.deltas[0].n) == (verdict, reused, 150)
    assert bool(target.arms.before.starts) != reused
    superseded = {attempt.number for attempt in target.arms.before.attempts if attempt.superseded}
    counted = [s for s in samples if s.role == "after" or s.attempt not in superseded]
    assert set(Counter((s.role, s.suite, s.pass_number, s.question) for s in counted).values()) == {1}


@pytest.mark.parametrize(
    ("edit", "env", "verdict", "failures"),
    [
        (MENDS_LOADING, {"STANDIN_DIE": "it cannot load"}, "fixed", (2, 0)),
        (BREAKS_LOADING, {}, "broke", (0, 1)),
    ],
)
def test_failures_are_remembered(bench, monkeypatch, edit, env, verdict, failures):
    target, _ = run_in_pieces(bench, monkeypatch, edit, suites=["loads"], env=env)
    counted = tuple(sum(bool(a.failure) for a in arm.attempts) for _, arm in target.arms.by_role())
    assert (target.verdict, counted) == (verdict, failures)


def test_a_failed_pass_is_not_lost_with_the_start_that_found_it(bench, monkeypatch):
    """Had the pass been kept as done, nothing would have been left to say that the arm fails."""
    tries = []

    def stop_cutting():
        tries.append(None)
        if len(tries) == 3:
            monkeypatch.undo()

    fields = {"suites": ["gsm8k"], "floor": 0.97, "max_passes": 1}
    target, _ = run_in_pieces(bench, monkeypatch, LOSES_A_TENTH, stop_cutting, **fields)
    assert (target.verdict, target.arms.after.failure) == ("broke", "below_floor")
    assert [(a.failure, a.interrupted) for a in target.arms.after.attempts] == [
        ("below_floor", True),
        ("below_floor", False),
    ]


def test_a_crash_that_was_seen_before_an_interruption_is_not_forgotten(bench, monkeypatch, tmp_path):
    (tmp_path / "once").mkdir()
    once = repr(str(tmp_path / "once"))
    crashing = f"""total = sum(numbers)
    import os
    if len(numbers) == 2 and os.path.isdir({once}):
        os.rmdir({once})
        os._exit(1)"""
    edit = ("model.py", "total = sum(numbers)", crashing)
    target, _ = run_in_pieces(bench, monkeypatch, edit, suites=["gsm8k"], max_passes=1)
    assert (target.verdict, "failed once" in target.reason) == ("undecided", True)


def test_half_a_pass_is_never_taken_for_the_first(bench, monkeypatch):
    count, cuts = Reporter.count, [40]

    def count_and_stop(self, label, done, total):
        if cuts == [done]:
            cuts.clear()
            raise Superseded
        count(self, label, done, total)

    monkeypatch.setattr(Reporter, "count", count_and_stop)
    env = {"STANDIN_ACCURACY": "0.7"}
    target, samples = run_in_pieces(bench, monkeypatch, HARMLESS, suites=["gsm8k"], max_passes=1, env=env)
    assert Counter(sample.attempt for sample in samples if sample.role == "before") == {1: 40, 2: 150}
    assert (target.deltas[0].passes_before, target.suites[0].flip_rate) == (1, 0)
    assert target.suites[0].scores["before"] == target.suites[0].scores["after"]


def test_answers_of_another_checkpoint_are_not_used(bench, monkeypatch, tmp_path):
    bench.model = str(tmp_path / "checkpoint")
    config = Path(bench.model, "config.json")
    config.parent.mkdir()
    config.write_text("{}")

    def replace_the_checkpoint():
        config.write_text('{"new": true}')
        monkeypatch.undo()

    target, samples = run_in_pieces(bench, monkeypatch, HARMLESS, replace_the_checkpoint, suites=["loads"])
    assert [attempt.interrupted for attempt in target.arms.before.attempts] == [False]
    assert [sample.role for sample in samples] == ["before", "after"]
