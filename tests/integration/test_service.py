"""`twinrun serve` as a team uses it."""

import re
import signal
import stat
import threading
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise

import httpx2
import pytest
from docker.errors import NotFound

from tests.conftest import eventually
from tests.integration.services import TOKEN, a_node
from tests.standin.installs import BREAKS_LOADING, HARMLESS, LOSES_A_TENTH, write_diff

pytestmark = pytest.mark.slow


@pytest.mark.docker
def test_a_post_ends_in_a_verdict_from_containers(docker_service, database_url):
    service = docker_service
    service.set(database_url=database_url)
    service.serve()
    run = service.ended(service.submit(LOSES_A_TENTH, suites=["gsm8k"], args=["--api-key", "hunter2"]))
    assert (run["verdict"], run["targets"][0]["node"]) == ("regressed", "local")
    assert service.command("show", run["id"], "--json").json == run
    lost = service.get(f"runs/{run['id']}/answers", limit=200)["answers"]
    assert len(lost) == run["targets"][0]["deltas"][0]["worse"] > 0
    assert all(pair["before"][0]["answer"] != pair["after"][0]["answer"] for pair in lost)
    log = run["targets"][0]["arms"]["after"]["attempts"][0]["log"]
    assert "startup complete" in service.api.get(f"runs/{run['id']}/artifacts/{log}").text
    assert (service.containers(), service.sql("SELECT * FROM leases")) == ([], [])
    written = [path.read_bytes() for path in service.folder.rglob("*") if path.is_file()]
    written.append(str(service.sql("SELECT * FROM jobs JOIN runs ON id = run_id")).encode())
    assert not any(secret.encode() in data for secret in (TOKEN, "hunter2") for data in written)


@pytest.mark.docker
@pytest.mark.vllm
def test_a_post_proves_a_real_fix_on_real_vllm(docker_service):
    docker_service.serve()
    reply = docker_service.api.post(
        "runs", json={"fix": "qwen3-omni-lm-head-prefix", "targets": ["miniature"]}
    )
    run = docker_service.ended(reply.json()["id"], seconds=3600)
    assert run["verdict"] == "fixed"
    assert "(1024) must match" in run["targets"][0]["arms"]["before"]["diagnosis"]["line"]


def test_a_ci_job_is_one_line(service):
    service.set(api_token=None)
    service.serve()
    token = service.folder / "home" / "api-token"
    assert stat.S_IMODE(token.stat().st_mode) == 0o600
    patch = write_diff(service.folder / "mine.diff", BREAKS_LOADING)
    line = ["run", "--server", service.url, "--image", service.image, "--patch", patch, "--no-inspect"]
    elsewhere = {"TWINRUN_HOME": service.folder / "ci", "TWINRUN_API_TOKEN": token.read_text()}
    done = service.command(*line, "--model", service.model, "--suite", "loads", "--json", **elsewhere)
    assert (done.code, done.json["verdict"], done.json["title"]) == (1, "broke", "mine.diff"), done.err
    assert not (service.folder / "ci").exists()
    # Only a worker can find this out.
    done = service.command(*line, "--model", service.model, "--suite", "gsm9k", "--markdown", **elsewhere)
    assert (done.code, "gsm9k" in done.out.split("```")[0]) == (2, True), done.err
    done = service.command(*line, "--model", service.model, TWINRUN_API_TOKEN="wrong")
    assert (done.code, "token" in done.err) == (2, True)


def test_ctrl_c_on_a_followed_run_cancels_it(service):
    service.serve()
    patch = write_diff(service.folder / "mine.diff", HARMLESS)
    client = service.start(
        *(
            "run",
            "--server",
            service.url,
            "--image",
            service.image,
            "--patch",
            patch,
            "--model",
            service.model,
        ),
        *("--no-inspect", "--suite", "loads", "--env", "STANDIN_START_DELAY=600"),
    )
    eventually(lambda: "starting" in client.log.read_text())
    client.send_signal(signal.SIGINT)
    assert client.wait(60) == 130
    assert [run["status"] for run in service.get("runs")["runs"]] == ["cancelled"]
    eventually(lambda: service.sql("SELECT * FROM leases") == [])


@pytest.mark.docker
def test_a_command_line_run_beside_the_service(docker_service):
    """They share one GPU, and take neither each other's work nor each other's containers."""
    service = docker_service
    service.set(nodes=[a_node("one", 1)], lease_seconds=6)
    server = service.serve()
    patch = write_diff(service.folder / "mine.diff", HARMLESS)
    line = ["run", "--image", service.image, "--patch", patch, "--model", service.model, "--no-inspect"]
    interrupted = service.start(*line, "--suite", "loads", "--env", "STANDIN_START_DELAY=600")

    def servers():
        return {each["Id"] for each in service.containers() if each["Ports"]}

    # Stock's, and after's at its gate.
    eventually(lambda: len(servers()) == 2)
    its_own = servers()
    queued = service.submit()
    eventually(lambda: "waiting for room" in (service.progress(queued)["message"] or ""))
    server.terminate()
    assert server.wait(60) == 0
    service.serve()
    eventually(lambda: service.sql("SELECT claims FROM jobs WHERE run_id = :id", id=queued) == [(2,)])
    assert servers() == its_own
    interrupted.send_signal(signal.SIGINT)
    assert service.ended(queued)["targets"][0]["arms"]["after"]["status"] == "sound"

    killed = service.start(*line, "--suite", "loads", "--env", "STANDIN_START_DELAY=600")
    eventually(servers)
    killed.kill()
    eventually(lambda: not service.containers() and not service.sql("SELECT * FROM leases"))
    assert [run["status"] for run in service.get("runs")["runs"]] == ["cancelled", "finished", "cancelled"]


@pytest.mark.docker
def test_targets_go_where_they_fit_and_leave_a_failing_node(docker_service):
    service = docker_service
    gone = a_node("gone", 8) | {"url": f"unix://{service.folder}/no.sock"}
    nodes = [gone, a_node("hopper", 4, "NVIDIA H100", 9.0), a_node("blackwell", 4)]
    service.set(nodes=nodes)
    service.serve()
    refused = service.api.post("runs", json=service.body(gpus=16))
    assert (refused.status_code, "hopper: The target needs 16 GPUs" in refused.text) == (422, True)

    [target] = service.ended(service.submit(compute_capability=10, args="-tp 2"))["targets"]
    before, after = ([gpu["index"] for gpu in arm["gpus"]] for arm in list(target["arms"].values())[:2])
    assert (target["node"], before, after) == ("blackwell", [0, 1], [2, 3])
    assert target["arms"]["after"]["status"] == "sound"
    assert [node["set_aside"] for node in service.get("nodes")["nodes"]] == [True, False, False]

    [target] = service.ended(service.submit(gpus=8))["targets"]
    assert (target["verdict"], "gone: " in target["reason"]) == ("error", True)
    assert 'twinrun_node_set_aside{node="gone"} 1.0' in httpx2.get(f"{service.url}/metrics").text


@pytest.mark.docker
def test_three_workers_share_no_gpu_over_fifty_runs(docker_service, postgres, engine):
    service = docker_service
    service.set(database_url=postgres.new_database(), nodes=[a_node("a", 2), a_node("b", 3, "NVIDIA B300")])
    service.set(worker_runs=2)
    service.serve("--no-worker")
    service.workers(3)
    watching = Watching(engine)
    ids = [service.submit(gpus=1 + (n % 5 == 0), env={"NUMBER": str(n)}) for n in range(50)]
    runs = [service.ended(run_id) for run_id in ids]
    spans = watching.spans()

    used = {}
    for run in runs:
        [target] = run["targets"]
        assert [target["arms"][role]["status"] for role in ("before", "after")] == ["sound", "sound"]
        for gpus, began, ended in spans[run["id"]]:
            for gpu in gpus:
                used.setdefault((target["node"], gpu), {}).setdefault(run["id"], []).extend((began, ended))
    assert sorted(used) == [("a", "0"), ("a", "1"), ("b", "0"), ("b", "1"), ("b", "2")]
    # Within a run, after waits at its gate while stock has the GPU. test_gates.py holds it to that.
    for by_run in used.values():
        held = sorted((min(times), max(times)) for times in by_run.values())
        assert [pair for pair in pairwise(held) if pair[0][1] > pair[1][0]] == []
    assert sum(len(times) // 2 for by_run in used.values() for times in by_run.values()) == 2 * 60
    assert all("asked" in worker.log.read_text() for worker in service.processes[1:])
    assert (service.containers(), service.sql("SELECT * FROM leases")) == ([], [])


class Watching:
    """What the engine itself says of each container: its GPUs, and when it started and died."""

    def __init__(self, engine):
        self._engine, self._gpus, self._times = engine, {}, {}
        filters = {"label": "twinrun.run", "event": ["create", "start", "die"]}
        self._events = engine.events(decode=True, filters=filters)
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def _watch(self):
        for event in self._events:
            name, run_id = event["Actor"]["ID"], event["Actor"]["Attributes"]["twinrun.run"]
            self._times.setdefault((run_id, name), {})[event["Action"]] = event["timeNano"]
            if event["Action"] == "create":
                with suppress(NotFound):
                    env = dict(
                        pair.split("=", 1)
                        for pair in self._engine.api.inspect_container(name)["Config"]["Env"]
                    )
                    self._gpus[name] = re.findall(r"\d+", env.get("NVIDIA_VISIBLE_DEVICES", ""))

    def spans(self):
        self._events.close()
        self._thread.join()
        spans = defaultdict(list)
        for (run_id, name), times in self._times.items():
            spans[run_id].append((self._gpus.get(name, []), times.get("start"), times.get("die")))
        return spans
