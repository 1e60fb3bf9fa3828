"""What is recorded from inside an arm, on the process runtime."""

import hashlib
import shutil
from pathlib import Path

import pytest

from tests.standin import PACKAGE
from tests.standin.installs import HARMLESS, MENDS_LOADING

pytestmark = pytest.mark.slow

PROBE = """
import json
from vllm import unused
print(json.dumps({"metrics": {"scale": unused.scale()}}))
"""
DOUBLES = ("unused.py", "return 1.0", "return 2.0")


def entered(arm):
    return {function.name: function.entered for file in arm.patched_files for function in file.functions}


def test_each_arm_reads_back_its_own_hash_and_the_installation_is_untouched(bench):
    stock = (PACKAGE / "model.py").read_text()
    arms = bench.target(HARMLESS).arms
    [old], [new] = arms.before.patched_files, arms.after.patched_files
    assert old.sha256 == new.sha256_before == hashlib.sha256(stock.encode()).hexdigest()
    assert new.sha256 == new.sha256_after == hashlib.sha256(stock.replace(*HARMLESS[1:]).encode()).hexdigest()
    assert new.imported
    assert entered(arms.after) == {"answer": True}
    assert (arms.after.vllm_version, arms.after.kernels) == ("0.29.0", ["StandInKernel"])
    assert next(Path(bench.image).rglob("vllm/model.py")).read_text() == stock
    assert list(bench.settings.cache.iterdir()) == []


def test_code_that_may_be_compiled_is_watched_only_while_loading(bench):
    assert entered(bench.target(HARMLESS, args="").arms.after) == {"answer": None}
    assert entered(bench.target(MENDS_LOADING, args="").arms.after) == {"load": True}


def test_a_method_of_a_class_that_was_never_built_cannot_have_run(bench):
    unbuilt = (
        "class Idle:\n    def __init__(self):\n        pass\n\n    def forward(self):\n        pass\n\n\n"
    )
    edit = ("model.py", "def never_called():", f"{unbuilt}def never_called():")
    assert entered(bench.target(edit, args="").arms.after) == {"Idle.__init__": False, "Idle.forward": False}


@pytest.mark.parametrize("reads", [True, False])
def test_a_data_file_counts_once_it_is_opened(bench, tmp_path, reads):
    (tmp_path / "table.diff").write_text(
        '--- a/vllm/table.json\n+++ b/vllm/table.json\n@@ -1 +1 @@\n-{"size": 1}\n+{"size": 2}\n'
    )
    (tmp_path / "sitecustomize.py").write_text(
        "import pkgutil\npkgutil.get_data('vllm', 'table.json')\n" * reads
    )
    target = bench.target(patch=[str(tmp_path / "table.diff")], env={"PYTHONPATH": str(tmp_path)})
    assert target.arms.after.patched_files[0].imported is reads


def test_a_second_copy_of_the_package_stops_the_run_before_any_question(bench, tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "elsewhere" / "vllm")
    (copy / "model.py").write_text((PACKAGE / "model.py").read_text() + "# another version\n")
    target = bench.target(HARMLESS, env={"PYTHONPATH": str(copy.parent)})
    assert target.verdict == "error"
    assert "runs another vllm/model.py" in target.reason
    assert target.arms.after.status == "not_run"


def test_a_patch_that_does_not_apply_starts_nothing(bench, tmp_path):
    diff = "--- a/vllm/unused.py\n+++ b/vllm/unused.py\n@@ -4,2 +4,2 @@\n"
    diff += " def scale():\n-    return {}\n+    return {}\n"
    for old, new, said in [("7.0", "8.0", "does not apply"), ("0.5", "1.0", "already applied")]:
        (tmp_path / "x.diff").write_text(diff.format(old, new))
        target = bench.target(patch=[str(tmp_path / "x.diff")])
        assert (target.verdict, target.arms.before.attempts) == ("error", [])
        assert said in target.reason


def probe(bench, limit, script=PROBE, releases="==0.29.*", expect=", expect: {failure: missed_limit}"):
    suite = f"{{name: probe, script: p.py, releases: {{vllm: '{releases}'}}, limits: {{scale: {limit}}}}}"
    fix = bench.fix(DOUBLES, f"{{name: t, suites: [{suite}]{expect}}}")
    Path(fix, "p.py").write_text(script)
    return bench.target(fix=fix)


def test_a_probe_shows_stock_failing_and_the_patch_passing(bench):
    target = probe(bench, "{min: 1.5}")
    assert target.verdict == "fixed"
    assert target.arms.before.diagnosis.line == "scale is 1, below its limit of 1.5"
    assert [(delta.before, delta.after) for delta in target.deltas] == [(1, 2)]
    assert entered(target.arms.after) == {"scale": True}
    assert "No model was served" in target.evidence


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"limit": "{max: 1.5}", "expect": ""}, "broke"),
        ({"limit": "{min: 0}"}, "not_reproduced"),
        ({"limit": "{max: 9}", "script": 'print(\'{"metrics": {"scale": NaN}}\')'}, "still_broken"),
        ({"limit": "{min: 1.5}", "releases": "0.11.0"}, "error"),
        ({"limit": "{min: 1.5}", "script": "print('nothing')"}, "error"),
        ({"limit": "{min: 1.5}", "script": "import absent"}, "error"),
    ],
)
def test_other_outcomes_of_a_probe(bench, options, verdict):
    assert probe(bench, **options).verdict == verdict
