"""The service's stated limits hold, however the work comes."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.conftest import eventually
from tests.integration.services import TOKEN
from tests.integration.test_pages import ORIGIN, site  # noqa: F401
from tests.integration.test_run_command import typed  # noqa: F401
from twinrun.files.text import MIB
from twinrun.patches.patch import MAX_DIFF_BYTES
from twinrun.runs.request import Request
from twinrun_service import bisecting
from twinrun_service.errors import QueueFull
from twinrun_service.orders import BisectOrder, Order, Submission
from twinrun_service.queue import open_queue
from twinrun_service.settings import Settings

IMAGE = "vllm/vllm-openai:v0.29.0"
SERVED = {"image": IMAGE, "model": "org/model"}
NULL_RUN = Order(request=Request(**SERVED, null=True))
HEADERS = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}


def a_diff(size, name="a", letter="x"):
    head = f"--- /dev/null\n+++ b/vllm/{name}.py\n@@ -0,0 +1 @@\n+#"
    return f"{head}{letter * ((size - len(head) - 1) // len(letter.encode()))}\n"


@pytest.mark.parametrize("form", ["one", "several", "wide letters", "chunks"])
def test_a_patch_over_the_limit_is_refused(site, form):  # noqa: F811
    client, patch = site(), a_diff(17 * MIB, letter="数" if form == "wide letters" else "x")
    if form == "several":
        patch = [{"name": f"{name}.diff", "text": a_diff(6 * MIB, name)} for name in "abc"]
    body = json.dumps(SERVED | {"patch": patch}, ensure_ascii=False).encode()
    content = iter([body[:MIB], body[MIB:]]) if form == "chunks" else body
    reply = client.post("/api/v1/runs", content=content, headers=HEADERS)
    assert (reply.status_code, "16 MiB" in reply.text, len(reply.text) < 200) == (422, True, True)
    assert client.get("/api/v1/runs").json()["runs"] == []


def test_a_patch_at_the_limit_is_taken():
    assert len(Submission(patch=a_diff(MAX_DIFF_BYTES)).patch) == MAX_DIFF_BYTES


def test_the_form_has_the_same_limits(site):  # noqa: F811
    client = site()
    client.sign_in()
    reply = client.post("/forms/start/patch", data=SERVED | {"patch": a_diff(17 * MIB)}, headers=ORIGIN)
    assert (reply.status_code, "16 MiB" in reply.text) == (422, True)
    headers = ORIGIN | {"Content-Type": "application/x-www-form-urlencoded"}
    reply = client.post("/forms/start/patch", content=iter([b"patch=", b"x" * 21 * MIB]), headers=headers)
    assert (reply.status_code, "20 MiB" in reply.text) == (413, True)


def test_the_command_sends_no_patch_that_is_over_the_limit(typed, tmp_path):  # noqa: F811
    for name in "bc":
        (tmp_path / f"{name}.diff").write_text(a_diff(11 * MIB, name))
    done = typed("twinrun run --server http://127.0.0.1:1 --image i --model m --patch b.diff --patch c.diff")
    assert (done.code, "16 MiB" in done.err) == (2, True)


@pytest.fixture
def burst(tmp_path, database_url):
    """Submits 30 times at once, through queues that share only the database. Gives what was accepted."""
    settings = Settings().with_options(home=tmp_path, database_url=database_url, max_queued=5)
    with ExitStack() as stack, ThreadPoolExecutor(30) as pool:
        queues, start = [stack.enter_context(open_queue(settings)) for _ in range(3)], threading.Barrier(30)

        def attempt(submit, number):
            start.wait()
            try:
                return submit(queues[number % 3])
            except QueueFull:
                return None

        yield lambda submit: [found for found in pool.map(attempt, [submit] * 30, range(30)) if found]


def test_a_burst_fills_the_queue_and_no_more(burst):
    assert len(burst(lambda queue: queue.submit(NULL_RUN))) == 5
    order = BisectOrder(images=["a", "b"], model="org/model")
    assert len(burst(lambda queue: bisecting.submit(queue, order))) == 5
    assert len(burst(lambda queue: queue.submit(NULL_RUN, schedule="n"))) == 30


def test_the_repeats_of_a_run_that_took_the_last_place_get_that_run(burst):
    assert len(set(burst(lambda queue: queue.submit(NULL_RUN, key=f"key {id(queue)}")))) == 3
    assert len(set(burst(lambda queue: queue.submit(NULL_RUN, key="fourth")))) == 1
    last = burst(lambda queue: queue.submit(NULL_RUN, key="last"))
    assert (len(last), len(set(last))) == (30, 1)


@pytest.mark.slow
def test_each_worker_keeps_to_its_own_number_of_runs(service):
    service.serve("--no-worker")
    for count in (1, 3):
        service.set(worker_runs=count)
        service.workers()
    runs = [service.submit(env={"STANDIN_START_DELAY": "600"}) for _ in range(6)]

    def loads():
        return sorted(
            n for (n,) in service.sql("SELECT count(*) FROM jobs WHERE worker > '' GROUP BY worker")
        )

    eventually(lambda: sum(loads()) >= 4)
    assert loads() == [1, 3]
    service.api.post(f"runs/{runs[1]}/cancel")
    eventually(lambda: service.progress(runs[4])["status"] == "running")
    assert (loads(), service.progress(runs[5])["status"]) == ([1, 3], "queued")
