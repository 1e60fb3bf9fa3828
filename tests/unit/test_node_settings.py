import json
import re
from pathlib import Path

import pytest

from tests.unit.test_gpus import REPLY
from twinrun.errors import BadInput, NodeUnfit
from twinrun.records.targets import Target
from twinrun.runs.plan import ArmPlan, TargetPlan
from twinrun.runs.preparation import gpus_wanted, place
from twinrun.runtimes.docker.nodes import LOCAL, DeclaredGpus, Node
from twinrun.runtimes.gpus import parse_gpus
from twinrun_service.settings import load_settings

PAGE = Path(__file__).parents[2] / "docs" / "nodes.md"
H100 = {"name": "H100", "compute_capability": 9.0, "memory_gib": 80}


@pytest.fixture(autouse=True)
def _no_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TWINRUN_NODES", raising=False)


def test_the_manual_is_complete_and_its_examples_load(tmp_path):
    assert load_settings().nodes == [LOCAL]
    page = PAGE.read_text()
    assert [key for key in (*Node.model_fields, *DeclaredGpus.model_fields) if f"`{key}`" not in page] == []
    (tmp_path / "twinrun.toml").write_text("\n".join(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)))
    assert {node.scheme for node in load_settings().nodes} == {None, "ssh", "tcp"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"url": "gpu-1"}, "must look like"),
        ({"url": "http://gpu-1:2375"}, "must look like"),
        ({"url": "ssh://-v"}, "must look like"),
        ({"url": "ssh://-v@gpu-1"}, "must look like"),
        ({"url": "ssh://gpu-1:port"}, "must look like"),
        ({"url": "ssh://me:hunter2@gpu-1"}, "takes no password"),
        ({"url": "tcp://gpu-1:2375"}, "needs `tls`"),
        ({"url": "ssh://gpu-1", "tls": "certificates"}, "is for a tcp"),
        ({"url": "ssh://gpu-1", "network": "arms"}, "own machine"),
        ({"ssh_key": "key"}, "are for an ssh"),
        ({"url": "ssh://gpu-1", "hub_cache": "~/hub"}, "absolute path"),
        ({"hub_cache": "/hub"}, "set HF_HUB_CACHE"),
        ({"gpus": [H100 | {"count": 2}, H100 | {"first": 1}]}, "GPU 1 is declared twice"),
        ({"name": "other"}, "two nodes are named other"),
        ({"netwrok": "arms"}, "did you mean `network`"),
    ],
)
def test_a_wrong_node_is_explained(monkeypatch, fields, message):
    monkeypatch.setenv("TWINRUN_NODES", json.dumps([{"name": "a"} | fields, {"name": "other"}]))
    with pytest.raises(BadInput, match=message) as refusal:
        load_settings()
    assert "hunter2" not in str(refusal.value)


def test_nodes_that_are_not_json(monkeypatch):
    monkeypatch.setenv("TWINRUN_NODES", "ssh://gpu-1")
    with pytest.raises(BadInput, match="JSON"):
        load_settings()


def test_declared_gpus_are_numbered_on():
    node = Node(name="a", gpus=[H100 | {"count": 2, "first": 4}, H100 | {"name": "B200"}])
    assert [(gpu.uuid, gpu.name) for gpu in node.declared_gpus] == [
        ("4", "H100"),
        ("5", "H100"),
        ("6", "B200"),
    ]


def target(image="vllm", after=(), **hardware):
    arms = {
        role: ArmPlan(image, "m", None, list(args), {}) for role, args in [("before", ()), ("after", after)]
    }
    return TargetPlan(Target(name="t", hardware=hardware), arms, [])


@pytest.mark.parametrize(
    ("plan", "wanted", "placed"),
    [
        (target(), None, ([2], [2])),
        (target(after=["-tp", "2"]), None, ([2], [2, 0])),
        (target(after=["-tp", "2"], memory_gib=80), 2, ([2], [2, 0])),
        (target(compute_capability=10), 1, ([4], [4])),
        (target(gpus=0), 0, ([], [])),
        (target("local:vllm-0.29.0"), 0, ([], [])),
        (target("http://127.0.0.1:1", gpus=1), 0, ([], [])),
    ],
)
def test_a_target_is_placed(plan, wanted, placed):
    assert gpus_wanted(plan) == wanted
    assert tuple([gpu.index for gpu in gpus] for gpus in place(plan, parse_gpus(REPLY)).values()) == placed


def test_a_node_with_no_gpu_serves_only_targets_that_insist_on_none():
    assert place(target(), []) == {"before": [], "after": []}
    with pytest.raises(NodeUnfit, match="needs 1 GPU"):
        place(target(gpus=1), [])
