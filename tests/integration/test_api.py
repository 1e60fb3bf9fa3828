"""The REST API with no worker behind it, on both databases."""

import csv
import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.integration.services import TOKEN, a_service
from tests.integration.test_pull_requests import HEAD, MERGE_BASE, NAME, github  # noqa: F401
from tests.records import a_run, stored
from twinrun.records.samples import Sample
from twinrun_service.api.guard import MAX_BODY_BYTES
from twinrun_service.settings import Settings
from twinrun_service.store import open_database

pytestmark = pytest.mark.slow

IMAGE, FIX, ENDPOINT = "vllm/vllm-openai:v0.29.0", "qwen3-omni-lm-head-prefix", "http://127.0.0.1:9"
FORMULA = '=HYPERLINK("x")'


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def service(request, tmp_path_factory):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    folder = tmp_path_factory.mktemp("api")
    (root := folder / "models").mkdir()
    (root / "way-out").symlink_to("/etc")
    with open_database(Settings().with_options(home=folder / "home", database_url=url)) as engine:
        asked = [Sample(suite="gsm8k", question=str(n), answer=f"answer {n}") for n in range(1, 6)]
        for day in range(1, 6):
            run = a_run(f"{day}bcd", FORMULA, fix="old", created_at=f"2026-01-0{min(day, 4)}T00:00:00Z")
            stored(engine, run, before=asked, after=asked)
    (clips := folder / "home" / "artifacts" / "1bcd" / "clips").mkdir(parents=True)
    (clips / "a.wav").write_bytes(b"0123456789")
    with a_service(folder, IMAGE, str(root), database_url=url, allowed_endpoints=[ENDPOINT]) as service:
        schedule = {
            "name": "n",
            "cron": "0 0 29 2 *",
            "image": "i",
            "release": "r",
            "watch": [{"name": "w", "model": "m"}],
        }
        service.set(schedules=[schedule], github_url=ENDPOINT)
        service.serve("--no-worker")
        yield service


def pages(service, path, key, **query):
    found = []
    while True:
        page = service.get(path, **query)
        found.append(page[key])
        if page["next"] is None:
            return found
        query["cursor"] = page["next"]


def test_all_three_forms_are_queued(service):
    bodies = [
        {"fix": FIX, "local": True, "env": {"VLLM_SHARED_EXPERTS_STREAM_TOKEN_THRESHOLD": "256"}},
        service.body(suites=["gsm8k"], limit=5, margin=0.02, require_all=True),
        {"before": IMAGE, "after": {"image": IMAGE, "args": "--kv-cache-dtype fp8"}, "model": "org/model"},
        {"before": ENDPOINT, "after": f"{ENDPOINT}/", "null": True},
    ]
    replies = [service.api.post("runs", json=body) for body in bodies]
    assert [(reply.status_code, reply.json().get("status")) for reply in replies] == [(202, "queued")] * 4
    assert replies[0].json()["fix"] == FIX
    assert "--limit 5 --margin 0.02" in replies[1].json()["command"]
    [(order,)] = service.sql(
        'SELECT CAST("order" AS TEXT) FROM jobs WHERE run_id = :id', id=replies[1].json()["id"]
    )
    assert json.loads(order)["request"]["require_all"]
    assert "--require-all" in replies[1].json()["command"]
    assert httpx2.get(service.url + replies[2].headers["Location"]).json() == replies[2].json()


def test_one_key_is_one_run(service):
    body, key = service.body(), {"Idempotency-Key": "a key"}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: service.api.post("runs", json=body, headers=key), range(4)))
    assert len({reply.json()["id"] for reply in replies}) == 1
    assert service.api.post("runs", json=body | {"null": True}, headers=key).status_code == 409


def test_cancel_and_rerun(service):
    run_id = service.submit()
    assert [service.api.post(f"runs/{run_id}/cancel").json()["status"] for _ in range(2)] == ["cancelled"] * 2
    again = service.api.post(f"runs/{run_id}/rerun").json()
    assert (again["id"] != run_id, again["status"]) == (True, "queued")
    assert again["patch"] == service.get(f"runs/{run_id}")["patch"]
    assert [service.api.post(f"runs/1bcd/{verb}").status_code for verb in ("cancel", "rerun")] == [409, 409]


@pytest.mark.parametrize(
    ("fields", "status", "said"),
    [
        ({"image": "someone/else:1"}, 403, "allowed_images"),
        ({"after": {"image": "someone/else:1"}}, 403, "allowed_images"),
        ({"before": "http://127.0.0.1:10"}, 403, "allowed_endpoints"),
        ({"model": "/etc"}, 403, "allowed_roots"),
        ({"model": "home"}, 403, "allowed_roots"),
        ({"model": "~/x"}, 403, "allowed_roots"),
        ({"after": {"model": "ROOT/../home"}}, 403, "allowed_roots"),
        ({"model": "ROOT/way-out"}, 403, "allowed_roots"),
        ({"suites": ["task.yaml"]}, 403, "allowed_roots"),
        ({"suites": ["transcription"], "data": "/etc"}, 403, "allowed_roots"),
        ({"fix": "/etc", "patch": []}, 404, "no fix"),
        ({"patch": "/etc/passwd"}, 422, "patch.diff"),
        ({"env": {"HF_TOKEN": "hunter2"}}, 422, "HF_TOKEN"),
        ({"after": {"env": {"PGPASSWORD": "hunter2"}}}, 422, "PGPASSWORD"),
        ({"args": ["--hf-token", "hunter2"]}, 422, "--hf-token"),
        ({"args": ["--otlp-traces-endpoint=http://me:hunter2@127.0.0.1:1"]}, 422, "secret"),
        ({"modle": "hunter2"}, 422, "did you mean `model`"),
        ({"revision": "a\0"}, 422, "NUL"),
        ({"model": "m" * 300}, 422, "too long"),
        ({"args": "-tp " + "9" * 5000}, 422, "whole number"),
    ],
)
def test_refusals_name_their_cause(service, fields, status, said):
    text = json.dumps(service.body(**fields)).replace("ROOT", service.model)
    reply = service.api.post("runs", content=text, headers={"Content-Type": "application/json"})
    assert (reply.status_code, said in reply.json()["detail"], "hunter2" in reply.text) == (
        status,
        True,
        False,
    )


def test_every_write_needs_the_token(service):
    paths = httpx2.get(f"{service.url}/openapi.json").json()["paths"]
    writes = [(verb, path) for path, verbs in paths.items() for verb in verbs if verb != "get"]
    assert len(writes) == 8
    for verb, path in writes:
        for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": b"Bearer \xff"}):
            assert httpx2.request(verb, service.url + path, headers=headers).status_code == 401


def test_a_body_over_the_limit_is_refused_with_or_without_a_length(service):
    for content in (b" " * (MAX_BODY_BYTES + 1), iter([b" " * MAX_BODY_BYTES, b" "])):
        reply = service.api.post("runs", content=content, headers={"Content-Type": "application/json"})
        assert (reply.status_code, "20 MiB" in reply.text) == (413, True)


def test_lists_come_in_pages(service):
    ids = [[run["id"] for run in page] for page in pages(service, "runs", "runs", fix="old", limit=1)]
    assert ids == [["5bcd"], ["4bcd"], ["3bcd"], ["2bcd"], ["1bcd"]]
    dated = service.get("runs", target="z", since="2026-01-02T09:00:00+09:00", until="2026-01-03")["runs"]
    assert [run["id"] for run in dated] == ["2bcd"]
    assert service.get("runs", fix="old", verdict="fixed")["runs"] == []
    samples = pages(service, "runs/1bcd/samples", "samples", role="after", limit=2)
    assert [[sample["question"] for sample in page] for page in samples] == [["1", "2"], ["3", "4"], ["5"]]
    answers = pages(service, "runs/1bcd/answers", "answers", change="all", limit=3)
    assert [[pair["change"] for pair in page] for page in answers] == [
        ["lost", "lost", "gained"],
        [None, None],
    ]
    assert [delta["target"] for delta in service.get("runs/1bcd/deltas")["deltas"]] == ["z", "z", "a", "a"]


def test_history_as_json_and_as_csv_without_formulas(service):
    points = service.get("history", fix="old", target="a", suite="gsm8k", limit=3)["points"]
    assert [(point["run"], point["low"]) for point in points] == [(f"{n}bcd", -0.031) for n in (3, 4, 5)]
    rows = list(csv.DictReader(io.StringIO(service.api.get("history.csv", params={"fix": "old"}).text)))
    assert {(row["suite"], row["delta"]) for row in rows} == {("gsm8k", "-0.02"), (f"'{FORMULA}", "-0.02")}


def test_artifacts_take_ranges_and_stay_in_their_folder(service):
    assert service.get("runs/1bcd/artifacts") == {"artifacts": [{"path": "clips/a.wav", "bytes": 10}]}
    reply = service.api.get("runs/1bcd/artifacts/clips/a.wav", headers={"Range": "bytes=2-4"})
    assert (reply.status_code, reply.content, reply.headers["Content-Type"]) == (206, b"234", "audio/wav")
    for path in ("..%2f..%2f..%2fchange.diff", "%2fetc%2fpasswd", "x" * 300):
        assert service.api.get(f"runs/1bcd/artifacts/{path}").status_code == 404


def test_health_metrics_and_fixes(service):
    assert httpx2.get(f"{service.url}/healthz").json() == {"status": "ok", "workers": 0}
    families = text_string_to_metric_families(httpx2.get(f"{service.url}/metrics").text)
    runs = {
        s.labels["verdict"]: s.value
        for family in families
        for s in family.samples
        if s.name == "twinrun_runs"
    }
    assert runs["regressed"] == 5
    assert [fix["problem"] for fix in service.get("fixes")["fixes"]] == [None] * 5


def test_schemathesis_finds_no_server_error(service):
    """With real ids in the paths, or nearly every request would end at a 404."""
    (service.folder / "schemathesis.toml").write_text(
        '[parameters]\n"path.id" = "1bcd"\n"path.name" = "n"\n"path.watch" = "w"\n"path.path" = "a"\n'
    )
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
    command += ["--checks", "not_a_server_error,response_schema_conformance", "--phases", "fuzzing"]
    command += ["--seed", "1", "--max-examples", "12", "--header", f"Authorization: Bearer {TOKEN}"]
    done = subprocess.run(command, cwd=service.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
    assert "Traceback" not in service.processes[0].log.read_text()


def test_a_private_service_a_full_queue_and_a_pinned_pull_request(tmp_path, github):  # noqa: F811
    with a_service(
        tmp_path, IMAGE, "org/model", private=True, max_queued=1, github_url=github.url
    ) as service:
        service.set(commit_image="ours:{commit}")
        service.serve("--no-worker")
        codes = [
            httpx2.get(service.url + path).status_code for path in ("/api/v1/runs", "/metrics", "/healthz")
        ]
        assert codes == [401, 401, 200]
        run_id = service.submit(image=None, patch=[], pr=NAME)
        assert MERGE_BASE in str(service.sql('SELECT "order" FROM jobs'))
        full = service.api.post("runs", json=service.body())
        assert (full.status_code, "max_queued" in full.text, "Retry-After" in full.headers) == (
            429,
            True,
            True,
        )
        github.replies.clear()
        service.api.post(f"runs/{run_id}/cancel")
        assert service.api.post(f"runs/{run_id}/rerun").json()["patch"]["head"] == HEAD
