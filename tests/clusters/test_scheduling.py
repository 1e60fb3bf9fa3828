"""`twinrun run` behind a real scheduler, from a machine that has no GPU."""

import json
import os
import signal
from contextlib import nullcontext

import pytest

from tests.clusters import kubernetes, operators, podman, slurm
from tests.conftest import eventually
from tests.standin.installs import HARMLESS, LOSES_A_TENTH, write_diff

SCHEDULERS = [pytest.param(name, marks=pytest.mark.inside(name)) for name in ("kubernetes", "slurm")]
on_schedulers = pytest.mark.parametrize("operator", SCHEDULERS, indirect=True)
everywhere = pytest.mark.parametrize(
    "operator", [*SCHEDULERS, pytest.param("podman", marks=pytest.mark.inside("podman"))], indirect=True
)


@pytest.fixture
def operator(request, service):
    service.set(runtime=request.param, cache=service.folder / "cache")
    if request.param == "podman":
        service.image = request.getfixturevalue("standin_image")
        service.set(runtime="docker", side_by_side=False)
        service.command.env |= {"PATH": f"{podman.DRIVER}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "0"}
        operator = operators.Podman(lambda: loading(service))
    elif request.param == "slurm":
        service.image, operator = slurm.image(), operators.Slurm()
    else:
        service.image, operator = kubernetes.IMAGE, operators.Kubernetes()
    yield operator
    eventually(lambda: not operator.jobs(), 60)


def start(service, edit, *more):
    served = ["--image", service.image, "--model", service.model, "--no-inspect", "--suite", "gsm8k"]
    return service.start("run", *served, "--patch", write_diff(service.folder / "a.diff", edit), *more)


def says(process, words):
    eventually(lambda: words in process.log.read_text() or process.poll() is not None)
    assert words in process.log.read_text()


def stuck(service, words):
    says(process := start(service, HARMLESS, "--env", "STANDIN_START_DELAY=600"), words)
    return process


def loading(service):
    process = stuck(service, "before: starting")
    eventually(lambda: [log for log in service.folder.glob("home/**/before-1.log") if log.stat().st_size])
    return process


def ended(service, process):
    process.wait(600)
    run, *_ = service.command("runs", "--json").json["runs"]
    return service.command("show", run["id"], "--json").json


@everywhere
def test_a_run_waits_with_the_schedulers_reason_and_reports_the_gpu_that_it_got(service, operator):
    with operator.gpu_in_use():
        process = start(service, LOSES_A_TENTH)
        says(process, operator.full)
    [target] = ended(service, process)["targets"]
    assert target["verdict"] == "regressed", target["reason"]
    for arm in (target["arms"]["before"], target["arms"]["after"]):
        assert [gpu["name"] for gpu in arm["gpus"]] == ["Stand-in"]
    assert process.log.read_text().count(operator.full) == 1


@everywhere
def test_a_job_that_is_taken_away_does_not_count_against_the_patch(service, operator):
    process = start(service, HARMLESS, "--after-env", "STANDIN_START_DELAY=8")
    says(process, "after: starting")
    eventually(lambda: [log for log in service.folder.glob("home/**/after-1.log") if log.stat().st_size])
    operator.take_away()
    [target] = ended(service, process)["targets"]
    assert target["verdict"] == "no_harm", target["reason"]
    assert operator.taken in json.dumps(target["arms"]["after"]["attempts"][0])
    assert next(service.folder.glob("home/**/after-1.log")).stat().st_size


@everywhere
@pytest.mark.parametrize("queued", [False, True])
def test_a_cancel_leaves_nothing(service, operator, queued):
    with operator.gpu_in_use() if queued else nullcontext():
        others = operator.jobs()
        process = stuck(service, operator.full) if queued else loading(service)
        assert operator.jobs()
        process.send_signal(signal.SIGINT)
        assert ended(service, process)["status"] == "cancelled"
        eventually(lambda: operator.jobs() == others, 15)


def killed(service, operator):
    process = loading(service)
    process.kill()
    process.wait()
    assert operator.jobs()


@everywhere
def test_what_a_killed_twinrun_leaves_is_swept(service, operator):
    killed(service, operator)
    assert service.command("prune", "--json").json["leftovers"]["containers"] >= 1


@on_schedulers
def test_the_job_of_a_killed_twinrun_ends_by_itself(service, operator):
    runtime = service.command.env["TWINRUN_RUNTIME"]
    service.set(runtimes=json.dumps({runtime: {"patience_seconds": 15}}))
    killed(service, operator)
    eventually(lambda: not operator.jobs(), 90)


@on_schedulers
def test_doctor_finds_nothing_amiss(service, operator):
    done = service.command("doctor")
    assert (done.code, "would accept a job" in done.out) == (0, True), done.out
