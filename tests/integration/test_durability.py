"""Workers, the database and containers are killed in the middle of runs."""

import signal
from collections import Counter

import pytest

from tests.conftest import eventually
from tests.integration.services import a_node
from tests.standin.installs import LOSES_A_TENTH

pytestmark = [pytest.mark.slow, pytest.mark.docker]

# A start and a pass each last long enough to be caught in the middle.
UNHURRIED = {
    "suites": ["gsm8k"],
    "concurrency": 4,
    "max_passes": 2,
    "env": {"STANDIN_DELAY": "0.08", "STANDIN_START_DELAY": "1.5"},
}


@pytest.fixture
def service(docker_service):
    docker_service.set(nodes=[a_node("one", 1)], lease_seconds=4)
    return docker_service


def reach(service, run_id, message):
    def reached():
        now = service.progress(run_id)
        assert now["status"] in ("queued", "running"), f"the run ended before `{message}`"
        return message in (now["message"] or "") and ("pass" not in message or now["done"])

    eventually(reached)


def assert_whole(service, run_id):
    run = service.ended(run_id)
    [target] = run["targets"]
    assert (run["verdict"], target["deltas"][0]["n"]) == ("regressed", 150)
    eventually(lambda: not service.containers() and not service.sql("SELECT * FROM leases"))
    assert service.sql("SELECT * FROM journal") == []
    failed = {
        (role, a["number"])
        for role in ("before", "after")
        for a in target["arms"][role]["attempts"]
        if a["failure"]
    }
    rows = service.sql(
        "SELECT role, attempt, pass_number, question FROM samples WHERE run_id = :id", id=run_id
    )
    asked = Counter(
        (role, number, question) for role, attempt, number, question in rows if (role, attempt) not in failed
    )
    assert set(asked.values()) == {1}
    return target


def test_a_worker_is_killed_at_each_stage(service):
    service.set(max_passes=1)
    service.serve("--no-worker")
    run_id = service.submit(LOSES_A_TENTH, **UNHURRIED | {"suites": ["loads", "gsm8k"], "max_passes": 1})
    for stage in (
        "Preparing",
        "before: starting",
        "before: gsm8k, pass 1",
        "after: starting",
        "after: gsm8k, pass 1",
    ):
        [worker] = service.workers()
        eventually(lambda: "run " in worker.log.read_text())  # noqa: B023
        reach(service, run_id, stage)
        worker.kill()
    [last] = service.workers()
    target = assert_whole(service, run_id)
    assert [attempt["interrupted"] for attempt in target["arms"]["before"]["attempts"]] == [True, False]
    assert "before:" not in last.log.read_text()
    assert "loads, pass 1" not in last.log.read_text()


def test_a_paused_worker_a_restarted_database_and_a_killed_container(service, postgres, engine):
    # The blows are timed by "after: starting", which an early start says while stock is still asked.
    service.set(database_url=postgres.new_database(), side_by_side=False)
    service.serve("--no-worker")
    [paused] = service.workers()
    run_id = service.submit(LOSES_A_TENTH, **UNHURRIED)

    reach(service, run_id, "before: gsm8k, pass 2")
    paused.send_signal(signal.SIGSTOP)
    [other] = service.workers()
    eventually(lambda: "before: starting" in other.log.read_text())
    paused.send_signal(signal.SIGCONT)

    reach(service, run_id, "after: starting")
    postgres.stop()
    try:
        assert service.api.get("runs").status_code == 503
        eventually(lambda: "pass 1: 150 asked" in other.log.read_text())
    finally:
        postgres.start()

    eventually(
        lambda: sum(worker.log.read_text().count("after: starting") for worker in (paused, other)) == 2
    )
    reach(service, run_id, "after: gsm8k, pass 1")
    [container] = [each for each in service.containers() if each["Ports"]]
    engine.api.kill(container["Id"])

    target = assert_whole(service, run_id)
    assert [(a["diagnosis"] or {}).get("cause") for a in target["arms"]["after"]["attempts"]] == [
        "infrastructure",
        None,
    ]
    assert "before: gsm8k, pass 1" not in other.log.read_text()
    # The one that was paused still takes runs.
    other.terminate()
    other.wait(60)
    assert service.ended(service.submit())["targets"][0]["arms"]["after"]["status"] == "sound"
