"""The front door, the pytest fixture and the files of a CI job, on the stand-in."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from xml.etree.ElementTree import parse

import pytest

import twinrun
from tests.standin.installs import BREAKS_LOADING, HARMLESS, LOSES_A_TENTH, write_diff
from tests.unit.test_inspection import MODELOPT, Checkpoint
from twinrun import Client

MANUAL = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
LOG = "INFO loading\nKeyError: 'weight_scale'\n"


@pytest.fixture
def here(service, monkeypatch):
    """This process has the service's settings and folder, and the manual's checkpoint is a small one."""
    (model := service.folder / "checkpoint").mkdir()
    Checkpoint(model, MODELOPT).save()
    service.model = str(model)
    service.set(allowed_roots=[model])
    monkeypatch.chdir(service.folder)
    for name in {*os.environ, *service.command.env}:
        if name.startswith("TWINRUN_"):
            monkeypatch.setenv(name, service.command.env.get(name, ""))
    return service


def examples(service):
    stand_ins = {
        "vllm/vllm-openai:v0.29.0": service.image,
        "nvidia/Qwen3-30B-A3B-NVFP4": service.model,
        "http://twinrun.example:8642": service.url,
    }
    manual = re.sub("|".join(map(re.escape, stand_ins)), lambda found: stand_ins[found[0]], MANUAL)
    return re.findall(r"```python\n(.*?)```", manual, re.DOTALL)


def write_scores(folder, right):
    folder.mkdir(parents=True)
    rows = (
        {"doc_id": i, "doc": {"question": i}, "filter": "none", "metrics": ["acc"], "acc": float(i < right)}
        for i in range(200)
    )
    (folder / "samples_gsm8k_2026-01-01T00-00-00.000001.jsonl").write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.slow
def test_the_manuals_examples(here, capsys):
    here.serve()
    write_diff(Path("my.diff"), LOSES_A_TENTH)
    write_scores(Path("out/before"), 180)
    write_scores(Path("out/after"), 150)
    Path("server.log").write_text(LOG)
    exec("\n".join(examples(here)), found := {})

    assert [found[name].verdict for name in ("run", "comparison", "ended")] == ["regressed"] * 3
    assert f"--patch {Path('my.diff')}" in found["run"].command
    assert "starting" in capsys.readouterr().out
    assert here.command("show", found["run"].id, "--json").json == found["run"].model_dump(mode="json")
    assert "Examples of lost answers" in Path("comment.md").read_text()
    assert (found["noise"].verdict, Path("scratch/twinrun.db").exists()) == ("no_harm", True)
    assert (found["inspection"].problems, found["diagnosis"]) == ([], twinrun.diagnose(text=LOG))
    assert found["diagnosis"].line in LOG


@pytest.mark.slow
@pytest.mark.parametrize("remote", [False, True], ids=["here", "on a service"])
def test_the_fixture_fails_with_the_report(here, remote):
    here.serve(*[] if remote else ["--no-worker"])
    example = examples(here)[-1]
    for name, edit in (("harmless", HARMLESS), ("breaking", BREAKS_LOADING), ("missing", None)):
        Path(f"test_{name}.py").write_text(example.replace("my.diff", f"{name}.diff"))
        if edit:
            write_diff(Path(f"{name}.diff"), edit)
    Path("test_vague.py").write_text(example.replace("my.diff", "harmless.diff").replace("gsm8k", "loads"))
    command = [sys.executable, "-m", "pytest", "-rA", *["--twinrun-server", here.url] * remote]
    said = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"COLUMNS": "200"}).stdout
    assert "PASSED test_harmless.py" in said, said
    assert re.search(r"FAILED test_breaking.py.* twinrun: broke", said)
    assert re.search(r"FAILED test_vague.py.* twinrun: undecided", said)
    assert re.search(r"FAILED test_missing.py.* twinrun: .*missing.diff", said)
    assert re.search(rf"Log: {re.escape(here.url if remote else str(here.folder))}\S+after-1.log", said)
    assert "pytest_plugin.py" not in said


def test_a_client(here):
    here.serve("--no-worker")
    with Client(here.url) as client:
        first, second = (client.submit(**here.body()) for _ in range(2))
        assert (client.get(first.id[:6]).status, client.cancel(first.id).status) == ("queued", "cancelled")
        assert client.wait(first.id).exit_code == 3
        assert [run.id for run in client.runs()] == [second.id, first.id]
        assert [run.id for run in client.runs(status="queued")] == [second.id]
        for call, said in [
            (lambda: client.submit(**here.body(limti=3)), "limti: unknown key"),
            (lambda: client.submit(**here.body(limit=object())), "cannot be sent as JSON"),
            (lambda: client.get("../nodes"), "is not the id of a run"),
            (lambda: client.wait("ffffffffffff"), "ffffffffffff"),
        ]:
            with pytest.raises(twinrun.BadInput, match=said):
                call()
    with Client(here.url, token="wrong") as client, pytest.raises(twinrun.BadInput, match="token"):
        client.cancel(second.id)


@pytest.mark.slow
def test_one_run_gives_every_form_and_show_gives_them_from_elsewhere(service):
    def written(name, *words, **env):
        files = {form: service.folder / f"{name}.{form}" for form in ("json-file", "markdown-file", "junit")}
        done = service.command(*words, *(f"--{form}={file}" for form, file in files.items()), **env)
        return done, [file.read_text() for file in files.values()]

    patch = write_diff(service.folder / "my.diff", LOSES_A_TENTH)
    line = "run", "--image", service.image, "--patch", patch, "--model", service.model, "--no-inspect"
    done, (document, comment, _) = written("run", *line, "--suite", "gsm8k")
    run_id = json.loads(document)["id"]
    assert (done.code, f"Run {run_id}, my.diff: regressed" in done.out) == (1, True)
    assert comment == service.command("show", run_id, "--markdown").out
    assert parse(service.folder / "run.junit").find(".//failure").get("type") == "regressed"

    service.serve()
    elsewhere = {"TWINRUN_HOME": service.folder / "ci", "TWINRUN_API_TOKEN": ""}
    shown, texts = written("shown", "show", run_id[:6], "--server", service.url, "--json", **elsewhere)
    assert (shown.code, shown.out, texts[:2]) == (0, document, [document, comment])
    here, there = (
        list(map(json.loads, service.command("show", run_id, "--samples", *more, **env).out.splitlines()))
        for more, env in (([], {}), (["--server", service.url], elsewhere))
    )
    assert (there, len(there) > 200) == (here, True)
    assert not (service.folder / "ci").exists()

    sent, (document, comment, xml) = written("sent", *line, "--suite", "loads", "--server", service.url)
    assert (sent.code, json.loads(document)["verdict"], 'errors="1"' in xml) == (3, "undecided", True)
    assert comment.startswith("## twinrun: `undecided`")

    # An earlier pass does not stand for a run that was refused.
    refused, texts = written("sent", *line, "--server", service.url, **elsewhere)
    assert (refused.code, "Set TWINRUN_API_TOKEN" in refused.err, texts) == (2, True, [""] * 3)


def test_compare_writes_files_too(service):
    write_scores(service.folder / "before", 180)
    write_scores(service.folder / "after", 150)
    done = service.command("compare", "before", "after", "--markdown", "--json-file=j", "--junit=x")
    assert (done.code, done.out.splitlines()[0]) == (1, "## twinrun: `regressed`")
    assert json.loads((service.folder / "j").read_text())["verdict"] == "regressed"
    assert parse(service.folder / "x").find("testsuite").get("failures") == "1"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("run --image i --model m --null --junit gone/x.xml", "Cannot write gone/x.xml"),
        ("run --image i --model m --null --junit x --json-file x", "a file of its own"),
        ("show 1234 --html x --server http://127.0.0.1:1", "on the service's machine"),
    ],
)
def test_an_output_that_cannot_work_is_refused_first(service, line, said):
    done = service.command(*line.split())
    assert (done.code, said in done.err, (service.folder / "home").exists()) == (2, True, False), done.err


def test_the_version(service):
    assert service.command("--version").out.split() == ["twinrun", version("twinrun")]
    assert twinrun.__version__ == version("twinrun")
