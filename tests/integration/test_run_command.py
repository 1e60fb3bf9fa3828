"""`twinrun run` as it is typed."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from tests.conftest import Finished
from tests.standin.installs import HARMLESS, write_diff
from twinrun_service.cli.main import app, main

OMNI = "qwen3-omni-lm-head-prefix"
DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def typed(bench, monkeypatch, capsys):
    """Runs the command in this process, which saves importing it each time."""
    monkeypatch.chdir(bench.folder)
    monkeypatch.setenv("TWINRUN_HOME", str(bench.settings.home))
    monkeypatch.setenv("TWINRUN_CACHE", str(bench.settings.cache))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{bench.folder}/absent.sock")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for runtime in ("docker", "process"):
        monkeypatch.setattr(f"twinrun.runtimes.{runtime}.runtime.find_gpus", list)
    write_diff(bench.folder / "a.diff", HARMLESS)

    def run(line):
        monkeypatch.setattr(sys, "argv", shlex.split(line.format(venv=bench.image, model=bench.model)))
        with pytest.raises(SystemExit) as end:
            main()
        out, err = capsys.readouterr()
        return Finished(end.value.code, out, err)

    return run


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "Say what to compare"),
        ("qwen3-omni-lm-head", f"Did you mean {OMNI}"),
        (OMNI, "has no checkpoint. Give --model. Or run the fix's small targets with --local"),
        (f"{OMNI} --target other", "has no target other"),
        (f"{OMNI} --patch a.diff", "not both"),
        ("--image i --patch absent.diff --model {model}", "absent.diff"),
        ("--image i --patch a.diff --model ./absent", "folder ./absent does not exist"),
        ("--patch a.diff --model {model}", "has no image"),
        ("--image i --patch ~nobody-here/a.diff --model {model}", "~nobody-here/a.diff"),
        (f"--image i --null --model {'m' * 300}", "too long"),
        ("--image i --null --model {model} --suite logprobs --floor 0.5", "--floor means nothing"),
        (
            "--image i --null --model {model} --env CUDA_VISIBLE_DEVICES=2",
            "set CUDA_VISIBLE_DEVICES on twinrun",
        ),
        ("--image i --null --model {model} --limit 0", "limit"),
        ("--image i --null --model {model} --margin 1", "margin"),
        ("--image i --null --model {model} --runtime podman", "runtime"),
        ("--image i --null --model {model} --env X", "NAME=VALUE"),
        ("--image i --null --model {model} -- -tp two", "whole number"),
        ("--image i --null --model {model} --after-args=--seed=1", "--null runs the before arm twice"),
        ("--before http://127.0.0.1:1 --after i --model {model}", "two URLs or two images"),
        ("--before http://me:secret@127.0.0.1:1 --after http://127.0.0.1:2", "Its key goes in"),
        ("--before http://127.0.0.1:1 --after http://127.0.0.1:2 --patch a.diff", "take no patch"),
    ],
)
def test_bad_input_ends_in_one_message_and_stores_nothing(typed, line, said):
    done = typed(f"twinrun run {line}")
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert said in done.err
    assert typed("twinrun runs --json").json == {"runs": []}


def test_a_target_that_this_machine_cannot_serve_is_a_stored_error(typed):
    done = typed("twinrun run --image i --patch a.diff --model {model} --gpus 2 --json")
    assert (done.code, done.json["verdict"]) == (3, "error")
    assert "this machine has no GPU" in done.json["targets"][0]["reason"]
    assert typed(f"twinrun show {done.json['id']} --json").json == done.json


def test_no_docker_engine(twinrun, empty_checkpoint, tmp_path):
    words = ["run", "--image", "i", "--null", "--model", empty_checkpoint, "--gpus", 0]
    done = twinrun(*words, DOCKER_HOST=f"unix://{tmp_path}/absent.sock")
    assert (done.code, done.err) == (3, "")
    assert "found no Docker engine" in done.out


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_reader_that_stops_early_does_not_change_the_exit_code(twinrun, form):
    with twinrun.start("runs", *form) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)


def test_the_stored_command_repeats_the_run(typed):
    first = typed(
        "twinrun run --json --runtime process --image {venv} --patch a.diff --model {model} --no-inspect "
        "--suite loads --chat --margin 0.02 --after-args '--seed 1 --api-key secret' --before-env 'A=b c' "
        "-- --config '[1, \"$x\"]' --port 9"
    ).json
    again = typed(first["command"].replace("twinrun run", "twinrun run --json")).json
    assert "secret" not in first["command"]
    assert (again["command"], again["margin"]) == (first["command"], 0.02)
    for run in (first, again):
        [target] = run["targets"]
        assert target["arms"]["after"]["args"] == ["--config", '[1, "$x"]', "--seed", "1"]
        assert target["arms"]["before"]["env"] == {"A": "b c"}
        assert target["suites"][0]["protocol"]["chat"]


def test_a_mistyped_setting_gets_a_suggestion(typed, bench):
    (bench.folder / "twinrun.toml").write_text("max_pases = 2\n")
    done = typed("twinrun runs")
    assert done.code == 2
    assert "did you mean `max_passes`" in done.err


def test_every_option_is_in_the_manual():
    running = (DOCS / "running.md").read_text()
    options = [option for parameter in get_command(app).commands["run"].params for option in parameter.opts]
    assert [o for o in options if o.startswith("--") and not re.search(rf"{o}\b(?!-)", running)] == []
