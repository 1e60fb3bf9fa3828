"""A runtime whose GPUs are behind a queue, from a machine that has none."""

import time
from datetime import UTC, datetime

import pytest

from tests.records import a_run
from tests.standin.installs import HARMLESS, LOSES_A_TENTH
from tests.unit.test_gpus import REPLY
from twinrun.errors import NodeFault
from twinrun.runs.request import Request
from twinrun.runtimes.disks import LocalDisk
from twinrun.runtimes.gpus import parse_gpus
from twinrun_service import pruning
from twinrun_service.execution.caretaker import Caretaker
from twinrun_service.orders import Order
from twinrun_service.queue import open_queue
from twinrun_service.store import Store, open_database
from twinrun_service.store.claims import Claim, cancel
from twinrun_service.store.fleet import Fleet

H100, B200, OTHER_H100, _ = parse_gpus(REPLY)
ONE_TARGET = ["allocate 1", "start", "start", "release"]


@pytest.fixture(autouse=True)
def _on_the_cluster(bench, cluster):
    bench.set(runtime="cluster")
    cluster.gpus = [B200]


@pytest.fixture
def database(bench):
    with open_database(bench.settings) as engine:
        yield engine


def the_run(database):
    [run] = Store(database).history(1)
    return run.id


def test_both_arms_share_one_allocation_and_report_what_it_got(bench, cluster):
    target = bench.target(LOSES_A_TENTH, suites=["gsm8k"], compute_capability=9)
    assert (target.verdict, target.node, cluster.history) == ("regressed", "cluster", ONE_TARGET)
    assert target.arms.before.gpus == target.arms.after.gpus == [B200]
    assert "1 x NVIDIA B200" in target.evidence


def test_the_larger_arm_decides_what_is_asked_for(bench, cluster):
    cluster.gpus = [H100, OTHER_H100]
    arms = bench.target(after={"args": "-tp 2"}).arms
    assert (cluster.history[0], len(arms.before.gpus), len(arms.after.gpus)) == ("allocate 2", 1, 2)


def test_stock_is_reused_only_on_the_gpu_that_it_answered_on(bench, cluster):
    def reused(gpu):
        cluster.gpus = [gpu]
        return bool(bench.target(HARMLESS, suites=["gsm8k"]).arms.before.reused)

    assert [reused(gpu) for gpu in (B200, H100, OTHER_H100)] == [False, False, True]


@pytest.mark.parametrize("start", [None, 2])
def test_waiting_is_shown_holds_no_lease_and_is_no_failed_start(bench, cluster, database, start, monkeypatch):
    seen, now = [], time.monotonic

    def a_day_passes():
        seen.append((Store(database).progress(the_run(database)), Fleet(database).leased()))
        monkeypatch.setattr(time, "monotonic", lambda: now() + 86_400)
        return "Priority"

    changes = {"queue": ["Priority", a_day_passes]}
    vars(cluster).update({"at_start": {start: changes}} if start else changes)
    target = bench.target(HARMLESS, suites=["gsm8k"])
    [(progress, leased)] = seen
    assert (progress.waiting, progress.message.endswith("waiting for Priority"), leased) == (
        True,
        True,
        set(),
    )
    assert (target.verdict, cluster.history) == ("no_harm", ONE_TARGET)
    assert target.arms.after.attempts[0].start_s < 86_400


@pytest.mark.parametrize("other", [H100, B200.model_copy(update={"memory_mib": 90_000})])
def test_a_start_that_comes_back_on_another_gpu_is_not_compared(bench, cluster, other):
    cluster.at_start = {number: {"gpus": [other]} for number in (2, 3)}
    target = bench.target(LOSES_A_TENTH, suites=["gsm8k"])
    assert (target.verdict, f"{other.memory_mib} MiB" in target.reason) == ("error", True)


@pytest.mark.parametrize(
    ("needs", "said"), [({"gpus": 2}, "granted 1"), ({"compute_capability": 12}, "capability 12.0")]
)
def test_a_grant_that_falls_short_starts_nothing(bench, cluster, needs, said):
    target = bench.target(HARMLESS, **needs)
    assert (target.verdict, said in target.reason, cluster.history[1:]) == ("error", True, ["release"])


def test_a_fault_in_the_queue_is_an_error_that_quotes_no_secret(bench, cluster):
    def lost():
        raise NodeFault("It refuses one-of-ours")

    cluster.queue = [lost]
    bench.set(runtimes={"cluster": {"ticket": "one-of-ours"}})
    target = bench.target(HARMLESS)
    assert (target.verdict, target.reason, cluster.jobs) == ("error", "It refuses ***", {})


def test_a_cancel_leaves_the_queue(bench, cluster, database):
    cluster.queue = [lambda: (cancel(database, the_run(database)), "Resources")[1], *["Resources"] * 1000]
    assert (bench.run(HARMLESS).status, cluster.history) == ("cancelled", ["allocate 1", "release"])


def test_a_runtime_of_the_last_release_needs_no_provider_and_fetches_no_draft(bench, monkeypatch):
    monkeypatch.delattr(LocalDisk, "companion")
    bench.set(runtime="bare")
    target = bench.target(LOSES_A_TENTH, suites=["gsm8k"], args=["-sc", '{"model": "org/draft"}'])
    assert (target.verdict, target.node) == ("regressed", "bare")
    assert any(note.startswith("org/draft was not fetched") for note in target.notes)


def test_a_worker_with_no_gpu_refuses_nothing(bench):
    request = Request(image="i", model=bench.model, null=True, gpus=8, suites=["loads"])
    with open_queue(bench.settings) as queue:
        Fleet(queue.engine).seen("cluster", [])
        Caretaker(queue.engine, bench.settings.providers()[0], bench.settings).tend()
        assert Store(queue.engine).run(queue.submit(Order(request=request))).status == "queued"


def test_only_the_jobs_that_have_lost_their_run_are_swept(bench, cluster, database):
    live = a_run(status="running", verdict=None, targets=[], created_at=datetime.now(UTC))
    (claim := Claim(database, live.id, "a worker")).begin(live)
    kept = {"its own": (live.id, claim.owner), "another database's": ("unknown", "somebody")}
    cluster.jobs = kept | {"orphan": (live.id, "a dead worker")}
    assert (pruning.prune(bench.settings, dry_run=False).leftovers.containers, cluster.jobs) == (1, kept)
