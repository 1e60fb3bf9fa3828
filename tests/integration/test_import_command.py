import json
import subprocess
import sys

import pytest

from tests.standin import installs
from twinrun.errors import BadInput
from twinrun.fixes.drafts import draft_from_files, write_draft
from twinrun.fixes.folders import load_fix

GSM8K = "model_name: org/m\naccuracy_threshold: 0.9\nnum_questions: 20\nserver_args: --port 1 -tp 1\n"
HARNESS = """\
model_name: org/m
num_fewshot: 2
tasks: [{name: gsm8k, metrics: [{name: "exact_match,strict-match", value: 0.3}]}]
"""
WORKLOAD = (
    "name: big\nnightly: true\nvllm: {model: org/m}\nlm_eval: {tasks: [{name: gsm8k, num_fewshot: 1}]}\n"
)


@pytest.fixture
def configs(tmp_path):
    folder = tmp_path / "configs"
    folder.mkdir()
    for name, text in {"a.yaml": GSM8K, "b.yaml": HARNESS, "c.yaml": WORKLOAD, "d.yaml": "x: 1"}.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def diff(tmp_path):
    installs.write_diff(tmp_path / "x.diff", installs.HARMLESS)
    return tmp_path / "x.diff"


def test_json_lists_the_targets_and_what_was_left_out(twinrun, configs):
    done = twinrun("import", "configs", "--json")
    assert (done.code, [target["name"] for target in done.json["targets"]]) == (0, ["a", "b", "big"])
    left_out = {(entry["file"], entry["key"]) for entry in done.json["left_out"] if entry["reason"]}
    assert {("configs/a.yaml", "accuracy_threshold"), ("configs/d.yaml", None)} < left_out


def test_output_is_what_stdout_would_get_and_overwrites_nothing(twinrun, configs, tmp_path):
    printed = twinrun("import", "configs")
    assert "configs/c.yaml\n  nightly: " in printed.err
    assert twinrun("import", "configs", "--output", "t.yaml").out == ""
    again = twinrun("import", "configs/a.yaml", "--output", "t.yaml")
    assert (again.code, "exists already" in again.err) == (2, True)
    assert (tmp_path / "t.yaml").read_text() == printed.out


@pytest.mark.parametrize(
    ("path", "message"), [("configs/d.yaml", "no known kind"), ("gone", "Cannot read"), ("empty", "nothing")]
)
def test_bad_input_exits_2_and_writes_nothing(twinrun, configs, tmp_path, path, message):
    (tmp_path / "empty").mkdir()
    done = twinrun("import", path, "--output", "t.yaml")
    assert (done.code, message in done.err, (tmp_path / "t.yaml").exists()) == (2, True, False)


@pytest.mark.slow
def test_a_fix_with_imported_targets_runs(twinrun, bench, configs, diff, tmp_path):
    assert twinrun("import", "configs", "--output", "t.yaml").code == 0
    assert twinrun("fix", "new", "made", "--patch", diff, "--image", "i", "--targets", "t.yaml").code == 0
    assert "# Left out: accuracy_threshold" in (tmp_path / "made/fix.yaml").read_text()
    assert load_fix(tmp_path / "made").file.targets[1].suites[0].floor == 0.276
    run = bench.run(fix=str(tmp_path / "made"), targets=["b", "big"])
    assert {target.name: target.verdict for target in run.targets} == {"b": "no_harm", "big": "no_harm"}
    short = bench.target(fix=str(tmp_path / "made"), targets=["a"])
    assert [(d.metric, d.n) for d in short.deltas if d.primary] == [("exact_match,flexible-extract", 20)]


@pytest.mark.parametrize("text", ["---\ntargets: [{name: a}]", json.dumps({"targets": [{"name": "a"}]})])
def test_targets_may_be_any_yaml_document(diff, tmp_path, text):
    (tmp_path / "t.yaml").write_text(text)
    fix = write_draft(draft_from_files([diff], "i"), tmp_path / "made", None, targets=tmp_path / "t.yaml")
    assert [target.name for target in fix.file.targets] == ["a"]


@pytest.mark.parametrize(
    ("text", "model", "message"),
    [
        (GSM8K, None, "targets: is required"),
        ("targets: [{name: a}, {name: a}]", None, "two targets are named"),
        ("targets: [{name: a}]", "org/m", "either"),
    ],
)
def test_bad_targets_make_no_folder(diff, tmp_path, text, model, message):
    (tmp_path / "t.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        write_draft(draft_from_files([diff], "i"), tmp_path / "made", model, targets=tmp_path / "t.yaml")
    assert not (tmp_path / "made").exists()


def test_the_command_loads_its_libraries_only_when_it_runs():
    code = (
        "import sys, twinrun_service.cli.importing; sys.exit(bool({'pydantic', 'yaml'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
