"""What is particular to Kubernetes, and its Helm chart."""

import json
from pathlib import Path

import pytest

from tests.clusters import chart, kubernetes
from tests.clusters.operators import Kubernetes, output
from tests.conftest import eventually
from tests.standin.installs import MENDS_LOADING, write_diff
from twinrun.runtimes.kubernetes.access import PERMISSIONS

pytestmark = pytest.mark.inside("kubernetes")


def test_two_images_take_turns_on_the_one_gpu(bench):
    bench.set(runtime="kubernetes")
    target = bench.target(image=kubernetes.IMAGE, after={"image": kubernetes.OTHER_IMAGE}, suites=["gsm8k"])
    assert target.verdict == "no_harm", target.reason
    assert [len(arm.gpus) for arm in (target.arms.before, target.arms.after)] == [1, 1]


def test_an_image_that_cannot_be_pulled_is_an_error(bench):
    bench.set(runtime="kubernetes")
    target = bench.target(MENDS_LOADING, image="localhost:1/absent:1")
    assert (target.verdict, "cannot be started" in target.reason) == ("error", True), target.reason


def test_a_run_that_is_sent_to_the_chart_ends_with_its_verdict(tmp_path):
    body = {"image": kubernetes.IMAGE, "model": chart.MODEL, "inspect": False, "suites": ["gsm8k"]}
    body |= {"patch": Path(write_diff(tmp_path / "a.diff", MENDS_LOADING)).read_text()}
    body |= {"env": {"STANDIN_DIE": "boom", "STANDIN_START_DELAY": "2"}}
    with chart.installed() as api:
        run_id = api.post("runs", json=body).raise_for_status().json()["id"]
        pod, *_ = eventually(Kubernetes().pods)
        assert (pod["spec"]["automountServiceAccountToken"], pod["metadata"]["labels"]["a"]) == (False, "b")
        eventually(lambda: api.get(f"runs/{run_id}").json()["status"] == "finished")
        run = api.get(f"runs/{run_id}").json()
        assert run["verdict"] == "fixed", run
        log = run["targets"][0]["arms"]["before"]["attempts"][0]["log"]
        assert "boom" in api.get(f"runs/{run_id}/artifacts/{log}").text

        rules = json.loads(output("kubectl", "get", "role/twinrun-worker", "--output=json"))["rules"]
        assert {(x["apiGroups"][0], r): (*x["verbs"],) for x in rules for r in x["resources"]} == PERMISSIONS
        less = json.dumps([{"op": "remove", "path": "/rules/2"}])
        output("kubectl", "patch", "role/twinrun-worker", "--type=json", "--patch", less)
        doctor = chart.kubectl("exec", "deploy/twinrun-worker", "--", "sh", "-c", "twinrun doctor --json; :")
        assert "may not create pods/exec, get pods/exec" in doctor
