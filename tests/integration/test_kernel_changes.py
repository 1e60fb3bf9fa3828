"""A pull request that changes compiled code, what two images differ in, and two servers with two keys."""

import sys
from dataclasses import replace

import pytest

from tests.integration.test_bearing import script  # noqa: F401
from tests.standin import installs, memory, serve
from twinrun.errors import BadInput
from twinrun.github.pull_requests import CI_NOTE, PullRequest
from twinrun.records.numerics import Numerics
from twinrun.runs.plan import make_plan
from twinrun.runs.request import Request
from twinrun_service.jobs import _secrets_of, workplace_for
from twinrun_service.orders import Submission
from twinrun_service.settings import Settings

BASE, HEAD, OTHER = "a" * 40, "c" * 40, "d" * 40
KERNEL = "--- a/csrc/rocm/gemm.cu\n+++ b/csrc/rocm/gemm.cu\n@@ -1 +1 @@\n-a\n+b\n"
PULL = PullRequest("vllm-project/vllm#7", "", "$(touch title); `x`", HEAD, BASE, KERNEL)


def planned(pull=PULL, **settings):
    request = Request(pr=pull.reference, pull=pull, model="org/model")
    [target] = make_plan(request, workplace_for(Settings(**settings), "tests")).targets
    return target


def test_vllms_ci_has_the_images_of_both_ends():
    target = planned()
    assert [arm.image.rpartition("/")[2] for arm in target.arms.values()] == [
        f"vllm-ci-postmerge-repo:{BASE}",
        f"vllm-ci-test-repo:{HEAD}",
    ]
    assert [arm.env for arm in target.arms.values()] == [{"VLLM_GPU_SYNC_CHECK": "warn"}] * 2
    assert target.notes == [CI_NOTE]
    assert planned(commit_image="ours:{commit}-arm64").arms["after"].image == f"ours:{HEAD}-arm64"


def test_with_no_image_for_the_head_it_says_what_to_set(cluster):
    with pytest.raises(BadInput, match=r"gemm\.cu is compiled.*--skip.*build_command"):
        planned(replace(PULL, reference="team/fork#7"), runtime="memory")


def test_no_request_can_name_a_command():
    with pytest.raises(ValueError, match="build_command"):
        Submission(pr="a/b#1", build_command="true")


@pytest.fixture
def kernel(in_memory, monkeypatch):
    """An image is named `LABEL:VERSION`."""
    stock = memory.MemoryRuntime.stock

    def labelled(runtime, image, paths, distributions):
        label, _, version = image.partition(":")
        return replace(stock(runtime, image, paths, distributions), commit=label, versions={"vllm": version})

    def kernel(pull=PULL, **fields):
        return in_memory.target(pr=pull.reference, pull=pull, **{"image": BASE} | fields)

    monkeypatch.setattr(memory.MemoryRuntime, "stock", labelled)
    return kernel


def command(code):
    return [
        sys.executable,
        "-c",
        f"import os, sys; {code}",
        "{commit}",
        "{repository}",
        "{number}",
        "{title}",
    ]


def test_the_operators_command_builds_the_head(kernel, in_memory, monkeypatch):
    monkeypatch.setenv("TWINRUN_GITHUB_TOKEN", "not-for-the-build")
    tells = "print('Step 1/9'); print(':'.join([*sys.argv[1:], os.getenv('TWINRUN_GITHUB_TOKEN', '-')]))"
    in_memory.set(build_command=command(tells))
    target = kernel(after={"env": {"STANDIN_DIE": "a bad kernel"}})
    assert (target.verdict, target.arms.after.image) == ("broke", f"{HEAD}:vllm-project/vllm:7:{{title}}:-")
    assert target.reason.endswith("cannot tell whether its changed code ran.")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("sys.exit('nvcc fatal')", "ended with 1: nvcc fatal"),
        ("print('all done')", "must print an image"),
        ("pass", "must print an image"),
    ],
)
def test_a_failed_build_is_an_error(kernel, in_memory, code, message):
    in_memory.set(build_command=command(code))
    target = kernel()
    assert (target.verdict, message in target.reason, target.arms.before.attempts) == ("error", True, [])


def test_a_command_can_be_one_line(monkeypatch):
    monkeypatch.setenv("TWINRUN_BUILD_COMMAND", "'/opt/our builds/make' {commit}")
    assert Settings().build_command == ["/opt/our builds/make", "{commit}"]


@pytest.mark.parametrize(
    ("before", "after", "refusal"),
    [
        (BASE, "unknown:0.1.dev5+gccccccc12", f"built from ccccccc12, but {PULL.reference} is at"),
        (BASE, OTHER, f"built from {OTHER}"),
        (BASE, "unknown:0.29.0", "does not say its commit"),
        (BASE, f"{HEAD}:0.1+precompiled", "kernels of another commit"),
        (OTHER, HEAD, "other commits would get its verdict"),
        ("unknown", "unknown:0.1.dev5+gccccccccc.d20260101", None),
    ],
)
def test_the_images_commits_are_checked(kernel, before, after, refusal):
    target = kernel(image=before, after={"image": after})
    assert (target.verdict == "error", bool(target.arms.after.attempts)) == (bool(refusal), not refusal)
    assert (refusal or "does not say its commit") in (target.reason if refusal else target.notes[0])


def test_a_kernel_that_diverges_cannot_pass(kernel, script):  # noqa: F811
    fields = dict(after={"image": HEAD}, suites=["logprobs", "dissector"], protocol={"limit": 8})
    assert kernel(**fields).verdict == "no_harm"
    script.found = replace(script.found, numerics=Numerics(finding="diverged", reason="It is off."))
    assert kernel(**fields).verdict == "undecided"


def test_with_its_kernel_skipped_a_pull_request_is_a_patch(kernel, tmp_path):
    installs.write_diff(file := tmp_path / "a.diff", installs.BREAKS_LOADING)
    target = kernel(replace(PULL, diff=KERNEL + file.read_text()), skip=["csrc/rocm"])
    assert (target.verdict, target.arms.after.image) == ("broke", f"{BASE} + patch")
    assert target.reason.endswith("This leaves out csrc/rocm/gemm.cu, as --skip asked.")


@pytest.mark.docker
def test_two_images_show_how_they_differ(bench, engine, standin_image):
    from twinrun.local import host
    from twinrun.local.archives import tar_stream

    container = engine.containers.create(standin_image)
    info = f"{host.VENV}/{host.SITE_PACKAGES}/flashinfer_python-0.6.1.dist-info/METADATA"
    container.put_archive("/", tar_stream({info: b"Name: flashinfer-python\n"}))
    image = container.commit(changes="ENV NCCL_ALGO=Ring OURS=1 HF_TOKEN=a-baked-in-secret")
    container.remove()
    bench.set(runtime="docker")
    try:
        run = bench.run(image=standin_image, after={"image": image.id}, env={"OURS": "2"})
    finally:
        engine.images.remove(image.id)
    assert [tuple(each.model_dump().values()) for each in run.targets[0].differences] == [
        ("package", "flashinfer-python", None, "0.6.1"),
        ("variable", "HF_TOKEN", None, "***"),
        ("variable", "NCCL_ALGO", None, "Ring"),
    ]
    assert (
        "The images differ in these packages: flashinfer-python from absent to 0.6.1." in run.targets[0].notes
    )
    assert "a-baked-in-secret" not in run.model_dump_json()


def test_each_url_gets_its_own_key_and_no_other(bench):
    with serve(api_key="first-of-two-keys") as before, serve(api_key="second-of-two-keys") as after:
        fields = dict(
            before={"image": before.url}, after={"image": after.url}, image=None, model=None, args=""
        )
        bench.set(endpoint_api_keys={f"{after.url}/v1/": "second-of-two-keys"})
        with pytest.raises(BadInput, match=f"{before.url} refuses the API key.*endpoint_api_keys"):
            bench.run(**fields)
        bench.set(endpoint_api_key="first-of-two-keys")
        arms = bench.target(**fields).arms
    assert (arms.before.status, arms.after.status) == ("sound", "sound")
    assert "second-of-two-keys" in _secrets_of(Request(), bench.settings)
