"""What keeps the service from starting, and what does not."""

import sqlite3
import subprocess
import sys

import pytest

from tests.integration.services import a_node
from tests.integration.test_doctor import hub  # noqa: F401
from tests.integration.test_run_command import typed  # noqa: F401
from tests.unit.test_settings import EXAMPLE, load  # noqa: F401
from twinrun.fixes.folders import shipped_fixes
from twinrun_service.settings import Settings
from twinrun_service.vetting import doubts, faults

SCHEDULE = {"name": "n", "cron": "0 2 * * *", "image": "registry.test:5000/vllm:nightly", "release": "r"}


def watching(schedule=None, **watch):
    return {"schedules": [SCHEDULE | {"watch": [{"name": "w", "model": "org/m"} | watch]} | (schedule or {})]}


@pytest.mark.parametrize(
    ("settings", "place", "said"),
    [
        (watching() | {"runtime": "process"}, "schedule n", "the process runtime cannot"),
        ({"webhook_url": "hooks.test/hunter2"}, "webhook_url", "https://"),
        ({"webhook_url": "https://hooks.test/hunter2 "}, "webhook_url", "no spaces"),
        ({"public_url": "twinrun.test"}, "public_url", "https://"),
        ({"allowed_endpoints": ["host:8000"]}, "allowed_endpoints[0]", "https://"),
        ({"commit_image": "ours:latest"}, "commit_image", "{commit}"),
        ({"api_token": "hunter2 too"}, "api_token", "spaces"),
        (watching({"fixes": ["absent"]}), "schedule n, absent", "no fix"),
        (watching({"image": "http://127.0.0.1:1"}), "schedule n", "two different URLs"),
        (watching({"image": "http://a.test/v1", "release": "http://a.test"}), "schedule n", "two different"),
        (watching({"image": "vllm nightly"}), "schedule n, image", "name of an image"),
        (watching({"release": "vllm/vllm-openai: v1"}), "schedule n, release", "name of an image"),
        (watching({"release": "local:vllm-9"}), "schedule n, release", "no local vLLM"),
        (watching(model="local:huge"), "schedule n, w", "no local checkpoint"),
        (watching(model="org/a model"), "schedule n, w", "the hub could have"),
        (watching(model="./absent"), "schedule n, w", "does not exist"),
        (watching(suites=["gsm9k"]), "schedule n, w", "Did you mean gsm8k"),
        (watching(suites=["loads"], shots=3), "schedule n, w", "means nothing"),
        (watching(env={"HF_TOKEN": "hunter2hunter2"}), "schedule n, w", "secret"),
        (watching(args="-tp 4") | {"nodes": [a_node("a", 2)]}, "schedule n, w", "No node can ever"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, settings, place, said):
    [fault] = faults(Settings().with_options(home=tmp_path, **settings))
    assert (fault.startswith(f"{place}: "), said in fault, "hunter2" in fault) == (True, True, False), fault


def test_sound_settings_have_no_fault(load, tmp_path):  # noqa: F811
    assert faults(load(EXAMPLE)) == doubts(load(EXAMPLE)) == []
    real_targets = load(EXAMPLE.replace("local = true", ""))
    assert (faults(real_targets), "names no checkpoint" in doubts(real_targets)[0]) == ([], True)
    schedule = {
        "fixes": list(shipped_fixes()),
        "local": True,
        "release": f"vllm/vllm-openai@sha256:{'a' * 64}",
    }
    env = {"VLLM_SHARED_EXPERTS_STREAM_TOKEN_THRESHOLD": "256"}
    given = watching(schedule, model=f"{tmp_path}/later", suites=["arc_easy", "speech"], env=env)
    settings = Settings().with_options(home=tmp_path, **given)
    assert (faults(settings), len(doubts(settings))) == ([], 1)


def test_nodes_that_the_runtime_ignores_only_get_a_warning(tmp_path):
    settings = Settings().with_options(home=tmp_path, runtime="process", nodes=[a_node("a", 1)])
    [doubt] = doubts(settings)
    assert (faults(settings), doubt.startswith("nodes: The process runtime uses none")) == ([], True)


@pytest.fixture
def command(typed, hub, monkeypatch):  # noqa: F811
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", hub)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    monkeypatch.setenv("TWINRUN_RUNTIME", "process")
    return typed


def assert_only_the_service_is_refused(command, said):
    for line in ("twinrun serve --port 0", "twinrun worker"):
        done = command(line)
        assert (done.code, said in done.err) == (2, True), done.err
    checks = command("twinrun doctor --json").json["checks"]
    assert [check["status"] for check in checks if said in check["detail"]] == ["failed"]
    assert command("twinrun runs --json").json == {"runs": []}


def test_a_schedule_on_the_process_runtime(command, tmp_path):
    (tmp_path / "twinrun.toml").write_text(EXAMPLE)
    assert_only_the_service_is_refused(command, "the process runtime cannot")


def test_an_old_sqlite(command, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    assert_only_the_service_is_refused(command, "SQLite 3.34.1")


@pytest.mark.slow
def test_an_interrupt_that_was_dropped_during_the_start_ends_the_service(twinrun):
    script = """
import gc, signal
from twinrun_service.cli.main import main

class Dropping:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

gc.freeze = Dropping
main()
"""
    line = ["env", "--default-signal", sys.executable, "-c", script, "serve", "--port", "0", "--no-worker"]
    assert subprocess.run(line, cwd=twinrun.folder, env=twinrun.env, timeout=300).returncode == 0
