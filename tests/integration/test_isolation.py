"""What an arm can see and change, on the process runtime."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import constants

from tests.conftest import eventually
from tests.standin import hub
from tests.standin.installs import HARMLESS, make_venv, write_diff
from twinrun.runtimes.process import scratch

pytestmark = pytest.mark.slow

TABLE = b'{"size": 1}\n'


def on_loading(*lines):
    code = "\n    ".join(["import os, pathlib", *lines, "time.sleep(faults.start_delay)"])
    return "model.py", "time.sleep(faults.start_delay)", code


def writes(path, text="spoiled = 1"):
    return on_loading(f"pathlib.Path({str(path)!r}).write_text({text!r})")


def passes(bench, edit):
    return bench.target(edit, suites=["logprobs"], protocol={"limit": 20}).verdict == "no_harm"


def everything_stored(bench):
    return b"".join(file.read_bytes() for file in bench.settings.home.rglob("*") if file.is_file())


def log_of(bench, run):
    return (bench.settings.artifacts_of(run.id) / run.targets[0].arms.after.attempts[-1].log).read_text()


@pytest.fixture
def places(bench, tmp_path, monkeypatch):
    """An installation, a checkpoint and a hub cache that a test may spoil."""
    bench.image, bench.model = str(make_venv(tmp_path / "venv")), str(tmp_path / "checkpoint")
    draft = tmp_path / "hub" / "models--org--draft"
    for folder in (Path(bench.model), draft / "blobs", draft / "snapshots" / "abc"):
        folder.mkdir(parents=True)
    Path(bench.model, "config.json").write_text("{}")
    (draft / "blobs" / "1").write_text("{}")
    (draft / "snapshots" / "abc" / "config.json").symlink_to("../../blobs/1")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(draft.parent))
    site = next(Path(bench.image).glob("lib/*/site-packages"))
    (site / "library").mkdir()
    (site / "library" / "__init__.py").touch()
    return {"site": site, "checkpoint": Path(bench.model), "draft": draft / "snapshots" / "abc"}


def test_a_patch_that_rewrites_its_own_data_file_leaves_the_installation_alone(bench, places):
    edit = on_loading("pathlib.Path(__file__).with_name('table.json').write_text('{}')")
    assert passes(bench, edit)
    assert (places["site"] / "vllm" / "table.json").read_bytes() == TABLE


@pytest.mark.parametrize(
    ("place", "name"),
    [
        ("site", "vllm/table.json"),
        ("site", "vllm/tuned.json"),
        ("site", "library/__init__.py"),
        ("site", "planted.pth"),
        ("checkpoint", "config.json"),
        ("checkpoint", "generation_config.json"),
        ("draft", "config.json"),
        ("draft", "chat_template.jinja"),
    ],
)
def test_a_write_beyond_the_arm_is_an_error_until_it_is_undone(bench, places, place, name):
    file = places[place] / name
    old = file.read_bytes() if file.exists() else None
    for edit in (writes(file), writes(file), HARMLESS):
        target = bench.target(edit)
        assert (target.verdict, target.reason.partition(" was written")[0]) == ("error", str(file))
    file.unlink() if old is None else file.write_bytes(old)
    assert passes(bench, on_loading())


def test_a_write_that_keeps_the_size_and_time_of_weights_is_noticed(bench, places):
    weights = places["checkpoint"] / "weights.bin"
    weights.write_bytes(bytes(3 << 20))
    edit = on_loading(
        f"old = os.stat(path := {str(weights)!r})",
        "open(path, 'r+b', buffering=0).write(b'1')",
        "os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))",
    )
    reason = bench.target(edit).reason
    assert reason.startswith(str(weights))
    Path(reason.rpartition("delete ")[2].removesuffix(".")).unlink()
    assert passes(bench, on_loading())


def test_planted_bytecode_is_noticed(bench, places):
    source = places["site"] / "vllm" / "unused.py"
    edit = on_loading(
        "import importlib.util, marshal, py_compile",
        f"cached = pathlib.Path(py_compile.compile({str(source)!r}))",
        "cached.write_bytes(cached.read_bytes()[:16] + marshal.dumps(compile('a = 1', 'a', 'exec')))",
    )
    target = bench.target(edit)
    assert target.verdict == "error"
    assert target.reason.startswith(f"{source.parent}/__pycache__/unused.")


def test_downloads_kernels_and_further_links_raise_no_alarm(bench, places):
    draft, site = places["draft"], places["site"]
    edit = on_loading(
        f"pathlib.Path('{draft}/../../blobs/2').write_text('new')",
        f"os.symlink('../../blobs/2', '{draft}/tokenizer.json')",
        f"pathlib.Path('{site}/library/kernel.cubin').write_text('new')",
        f"os.link('{site}/library/__init__.py', '{bench.folder}/elsewhere.py')",
    )
    assert passes(bench, edit)
    assert (draft / "tokenizer.json").exists()


def test_a_killed_run_leaves_neither_folders_nor_an_unnoticed_change(bench, places, twinrun):
    table, cache = places["site"] / "vllm" / "table.json", bench.settings.cache
    edit = on_loading(f"pathlib.Path('{table}').write_text('0')", "time.sleep(600)")
    words = ["run", "--image", bench.image, "--model", bench.model, "--suite", "loads", "--no-inspect"]
    words += ["--patch", write_diff(bench.folder / "killed.diff", edit), "--runtime", "process"]
    with twinrun.start(*words, TWINRUN_CACHE=cache) as process:
        try:
            eventually(lambda: table.read_bytes() == b"0")
            assert scratch.clear_abandoned(cache) == 0
        finally:
            process.send_signal(signal.SIGKILL)
    assert scratch.folders(cache)
    assert bench.target(HARMLESS).reason.startswith(str(table))
    assert scratch.folders(cache) == []


PRINTS_ITS_VARIABLES = on_loading("print({name: value[::-1] for name, value in os.environ.items()})")


def test_an_arm_gets_ordinary_variables_and_no_secret(bench, monkeypatch):
    withheld = {
        "HF_TOKEN": "token-1-of-ours",
        "COPY": "the token-1-of-ours again",
        "TWINRUN_PUBLIC_URL": "http://127.0.0.1:1",
        "PGPASSWORD": "pw",
        "PGHOST": "db",
        "AWS_SECRET_ACCESS_KEY": "key-2-of-ours",
        "SSH_AUTH_SOCK": "/nowhere",
        "REPORTS": "postgresql://me:pw@db/x",
    }
    given = {"SITE_SETTING": "a", "VLLM_SHARED_EXPERTS_STREAM_TOKEN_THRESHOLD": "256"}
    for name, value in (withheld | given).items():
        monkeypatch.setenv(name, value)
    bench.set(start_timeout=1234)
    log = log_of(bench, bench.run(PRINTS_ITS_VARIABLES))
    assert [name for name in withheld | given if f"'{name}'" in log] == list(given)
    assert "'VLLM_ENGINE_READY_TIMEOUT_S': '4321'" in log
    bench.set(pass_env=["HF_TOKEN"])
    log = log_of(bench, bench.run(PRINTS_ITS_VARIABLES, env={"VLLM_ENGINE_READY_TIMEOUT_S": "70"}))
    assert f"'HF_TOKEN': '{withheld['HF_TOKEN'][::-1]}'" in log
    assert "'VLLM_ENGINE_READY_TIMEOUT_S': '07'" in log


def test_the_hubs_token_file_is_passed_on_only_on_request(tmp_path):
    (tmp_path / "token").write_text("token-in-a-file\n")
    script = (
        "import subprocess, sys; from twinrun.runtimes import variables as v\n"
        "ask = [sys.executable, '-c', 'import huggingface_hub as h; print(h.get_token())']\n"
        "for names in ([], ['HF_TOKEN']): subprocess.run(ask, env=v.inherited() | v.passed_on(names))"
    )
    env = {"PATH": os.environ["PATH"], "HF_HOME": str(tmp_path)}
    said = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True).stdout
    assert said.split() == ["None", "token-in-a-file"]


def test_no_secret_is_stored_though_the_server_gets_and_quotes_them(bench, monkeypatch, capsys):
    monkeypatch.setenv("HF_TOKEN", "token-1-of-ours")
    bench.set(pass_env=["HF_TOKEN"])
    edit = on_loading(
        "import sys; print(dict(os.environ), sys.argv)",
        "assert 'pw-3-of-' + 'ours' in str(sys.argv)",
        "raise RuntimeError('refused ' + os.environ['HF_TOKEN'] + ' ' + os.environ['PGPASSWORD'])",
    )
    args = ["--kv-transfer-config", '{"url": "redis://me:pw-3-of-ours@cache", "token": "t-4-of-ours"}']
    run = bench.run(edit, env={"PGPASSWORD": "pw-2-of-ours"}, args=args)
    assert run.targets[0].arms.after.diagnosis.line.endswith("refused *** ***")
    assert "'VLLM_API_KEY': '***'" in log_of(bench, run)
    assert "-of-ours" not in run.model_dump_json() + capsys.readouterr().out
    assert b"-of-ours" not in everything_stored(bench)


def test_a_secret_in_an_answer_is_not_stored(bench):
    edit = ("model.py", 'f" Together that', "f\" {__import__('os').getenv('DB_PASSWORD')} Together that")
    bench.run(edit, env={"DB_PASSWORD": "pw-1-of-ours"}, suites=["gsm8k"], protocol={"limit": 5})
    assert b"*** Together that" in everything_stored(bench)
    assert b"-of-ours" not in everything_stored(bench)


def test_a_patch_that_prints_its_variables_finds_no_token(bench, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "token-1-of-ours")
    monkeypatch.setenv("TWINRUN_API_TOKEN", "token-2-of-ours")
    run = bench.run(on_loading("print(dict(os.environ))", "os.environ['HF_TOKEN']"))
    assert "'PATH'" in log_of(bench, run)
    assert "TWINRUN_API_TOKEN" not in log_of(bench, run)
    assert 'pass_env = ["HF_TOKEN"]' in run.targets[0].reason
    assert run.verdict == "error"
    assert b"-of-ours" not in everything_stored(bench)


def test_an_arm_without_the_token_gets_a_private_draft_as_a_folder(bench, twinrun, tmp_path):
    edit = on_loading(
        "import json, sys",
        "draft = json.loads(sys.argv[sys.argv.index('-sc') + 1])['model']",
        "print('FOUND', pathlib.Path(draft, 'config.json').read_text(), os.getenv('HF_TOKEN'))",
    )
    words = ["run", "--runtime", "process", "--image", bench.image, "--model", hub.NAME, "--no-inspect"]
    words += ["--patch", write_diff(tmp_path / "change.diff", edit), "--suite", "loads", "--json"]
    with hub.on_loopback("token-1-of-ours") as server:
        env = {"HF_ENDPOINT": server.url, "HF_TOKEN": server.token, "HF_HUB_CACHE": tmp_path / "hub"}
        twinrun(*words, "--", "-sc", json.dumps({"model": hub.DRAFT}), **env)
    [log] = tmp_path.glob("home/artifacts/*/*/after-*.log")
    assert f"FOUND {hub.DRAFT_FILES['config.json'].decode()} None" in log.read_text()
