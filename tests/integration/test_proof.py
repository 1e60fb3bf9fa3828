"""What is recorded from inside an arm, on the process runtime."""

import hashlib
import shutil
from pathlib import Path

import pytest

from tests.standin import PACKAGE
from tests.standin.installs import HARMLESS, NEVER_ENTERED, NEVER_IMPORTED
from twinrun_service.settings import Settings

pytestmark = pytest.mark.slow

PROBE = """
import json
from vllm import unused
print(json.dumps({"metrics": {"scale": unused.scale()}}))
"""
LOGPROBS = {"suites": ["logprobs"], "protocol": {"limit": 24}}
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


def test_a_server_that_is_not_eager_is_watched_too(bench):
    assert entered(bench.target(HARMLESS, args="").arms.after) == {"answer": True}
    target = bench.target(NEVER_ENTERED, args="", **LOGPROBS)
    assert (target.verdict, target.not_run) == ("undecided", ["never_called"])


def test_entering_a_function_does_not_run_its_changed_branch(bench):
    branch = ("model.py", "right = not right", "right = False")
    line = (PACKAGE / "model.py").read_text().splitlines().index("        right = not right") + 1
    target = bench.target(branch, **LOGPROBS)
    [function] = target.arms.after.patched_files[0].functions
    assert (function.entered, function.ran, function.lines_not_run) == (True, False, [line])
    assert (target.verdict, target.not_run) == ("undecided", ["answer"])
    target = bench.target(
        (*branch[:2], "right = not right\n    total += 0\n    if False:\n        pass"), **LOGPROBS
    )
    assert (target.verdict, target.not_run) == ("no_harm", [])
    assert f"answer (line {line + 3})" in target.reason


@pytest.mark.parametrize(("require_all", "verdict"), [(False, "no_harm"), (True, "undecided")])
def test_what_did_not_run_is_named_and_may_be_required(bench, require_all, verdict):
    edits = ("server.py", "time.sleep(self.faults.delay)", "time.sleep(+self.faults.delay)"), NEVER_ENTERED
    run = bench.run(*edits, NEVER_IMPORTED, require_all=require_all, **LOGPROBS)
    assert (run.verdict, run.targets[0].not_run) == (verdict, ["never_called", "scale"])
    assert "never ran: never_called, scale." in run.targets[0].reason
    assert ("--require-all" in run.command) is require_all


def test_a_warm_up_on_made_up_input_proves_nothing(bench, tmp_path):
    rehearsal = "from vllm import unused\ndef _dummy_sampler_run(): unused.scale()\n_dummy_sampler_run()"
    (tmp_path / "sitecustomize.py").write_text(rehearsal)
    target = bench.target(DOUBLES, env={"PYTHONPATH": str(tmp_path)}, **LOGPROBS)
    assert (target.verdict, entered(target.arms.after)) == ("undecided", {"scale": None})
    assert "warm-up" in target.reason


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


TRACING = """
import json, torch
from vllm.utils import math_utils

assert '"entered"' not in open(__file__.replace("probe.py", "events.jsonl")).read()

def nodes_of(divide):
    graphs = []
    def backend(graph, inputs):
        graphs.append([(node.op, str(node.target)) for node in graph.graph.nodes])
        return graph
    torch._dynamo.reset()
    torch.compile(lambda x: x * divide(x, 2), backend=backend, fullgraph=True)(torch.arange(4))
    return graphs

unwatched = {}
exec(open(math_utils.__file__).read(), unwatched)
print(json.dumps({"metrics": {"same": int(nodes_of(math_utils.cdiv) == nodes_of(unwatched["cdiv"]))}}))
"""


@pytest.mark.vllm
def test_a_traced_function_is_seen_and_its_graph_unchanged(bench, tmp_path):
    bench.set(cache=Settings().cache)
    edit = "{file: vllm/utils/math_utils.py, in: cdiv, find: -(a // -b), replace: (a + b - 1) // b}"
    probe = "{name: probe, script: p.py, releases: {vllm: '>0'}, limits: {same: {min: 1}}}"
    (tmp_path / "edits.yaml").write_text(f"edits: [{edit}]")
    (tmp_path / "fix.yaml").write_text(
        f"image: x\npatch: edits.yaml\ntargets: [{{name: t, suites: [{probe}]}}]"
    )
    (tmp_path / "p.py").write_text(TRACING)
    target = bench.target(fix=str(tmp_path), image="local:vllm-0.29.0", env={"TORCH_COMPILE_DISABLE": "0"})
    assert (target.verdict, entered(target.arms.after)) == ("no_harm", {"cdiv": True})
