"""The `twinrun` command on a real Docker engine, with the stand-in in the containers."""

import json
import secrets
import signal
import time
import urllib.error
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest

from tests.standin import hub
from tests.standin.installs import (
    HARMLESS,
    LOSES_A_TENTH,
    MENDS_LOADING,
    make_image,
    remove_image,
    write_diff,
)
from twinrun.errors import BadInput, NodeFault
from twinrun.local.archives import tar_stream
from twinrun.records.gpus import Gpu
from twinrun.runtimes.base import Launch
from twinrun.runtimes.docker import layers
from twinrun.runtimes.docker.nodes import LOCAL, Node
from twinrun.runtimes.docker.queries import Queries
from twinrun.runtimes.docker.runtime import DockerRuntime

pytestmark = pytest.mark.docker


@pytest.fixture
def containers(engine, standin_image):
    """Lists the containers of the stand-in's image and of those patched from it. None may be left."""

    def listed(**filters):
        return engine.containers.list(
            all=True, filters={"label": f"standin={standin_image}", **filters}, ignore_removed=True
        )

    yield listed
    assert listed() == []


@pytest.fixture
def command(standin_image, empty_checkpoint, tmp_path):
    def words(edit, *more):
        patch = write_diff(tmp_path / "change.diff", edit)
        return [
            "run",
            "--image",
            standin_image,
            "--patch",
            patch,
            "--model",
            empty_checkpoint,
            "--no-inspect",
            *more,
        ]

    return words


def serving(containers, other_than=None):
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        for container in containers(status="running"):
            if container.ports.get("8000/tcp") and container != other_than:
                return container
        time.sleep(0.1)
    raise AssertionError("no server started")


def test_a_regression_is_found_stored_and_reported(twinrun, command, containers, engine, standin_image, sums):
    secret = secrets.token_hex()
    words = command(LOSES_A_TENTH, "--suite", "gsm8k", "--env", f"HF_TOKEN={secret}", "--json", "--")
    done = twinrun(*words, "--api-key", secret, "--port=1", "--enforce-eager", TWINRUN_GSM8K_DIR=sums)
    run = done.json
    [target] = run["targets"]
    before, after = target["arms"]["before"], target["arms"]["after"]
    assert (done.code, run["verdict"]) == (1, "regressed")
    assert before["image_digest"] == engine.images.get(standin_image).id != after["image_digest"]
    assert after["patched_files"][0]["sha256"] == after["patched_files"][0]["sha256_after"]
    assert after["patched_files"][0]["functions"] == [
        {"name": "answer", "entered": True, "ran": True, "lines_not_run": []}
    ]
    assert after["args"] == ["--enforce-eager"]
    assert "replaced --api-key, --port" in target["notes"][0]

    home = twinrun.folder / "home"
    assert "startup complete" in (home / "artifacts" / run["id"] / after["attempts"][0]["log"]).read_text()
    assert not any(secret.encode() in file.read_bytes() for file in home.rglob("*") if file.is_file())
    assert twinrun("show", run["id"][:6], "--json").json == run
    assert [listed["id"] for listed in twinrun("runs", "--json").json["runs"]] == [run["id"]]
    samples = [json.loads(line) for line in twinrun("show", run["id"], "--samples").out.splitlines()]
    assert sum(sample["pass_number"] == 1 for sample in samples) == 300
    assert all(sample["prompt"].endswith("Answer:") and sample["finish_reason"] for sample in samples)
    comment = twinrun("show", run["id"], "--markdown").out
    assert all(part in comment for part in ("`regressed`", "Examples of lost answers", run["command"]))


def test_the_patched_image_is_built_once_and_starts_like_its_base(twinrun, command, containers, engine):
    words = command(MENDS_LOADING, "--suite", "loads", "--env", "STANDIN_DIE=boom", "--json")
    first, second = twinrun(*words), twinrun(*words)
    [digest] = {done.json["targets"][0]["arms"]["after"]["image_digest"] for done in (first, second)}
    assert (first.code, first.json["verdict"]) == (0, "fixed")
    assert "Building a patched image" in first.err
    assert "Building a patched image" not in second.err
    assert engine.images.get(digest).attrs["Config"]["Entrypoint"] == ["false"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_is_cancelled_and_cleaned_up(twinrun, command, containers, number):
    with twinrun.start(*command(HARMLESS, "--suite", "loads", "--env", "STANDIN_START_DELAY=600")) as process:
        serving(containers)
        process.send_signal(number)
        _, err = process.communicate()
    assert process.returncode == 130
    assert "Traceback" not in err
    assert [(run["status"], run["verdict"]) for run in twinrun("runs", "--json").json["runs"]] == [
        ("cancelled", None)
    ]


def test_a_server_is_private_and_its_checkpoint_read_only(twinrun, command, containers):
    with twinrun.start(*command(HARMLESS, "--suite", "loads", "--env", "STANDIN_DELAY=600")) as process:
        try:
            container = serving(containers)
            while b"startup complete" not in container.logs():
                time.sleep(0.1)
            [published] = container.ports["8000/tcp"]
            assert published["HostIp"] == "127.0.0.1"
            assert {m["Destination"]: m["RW"] for m in container.attrs["Mounts"]}["/checkpoint"] is False
            with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
                urllib.request.urlopen(f"http://127.0.0.1:{published['HostPort']}/v1/models")
            refusal.value.close()
        finally:
            process.terminate()
            process.communicate()


def test_containers_ended_from_outside_give_no_verdict(twinrun, command, containers):
    words = command(HARMLESS, "--suite", "loads", "--env", "STANDIN_START_DELAY=600", "--json")
    with twinrun.start(*words) as process:
        first = serving(containers)
        first.kill()
        serving(containers, other_than=first).remove(force=True)
        out, _ = process.communicate()
    attempts = json.loads(out)["targets"][0]["arms"]["before"]["attempts"]
    assert process.returncode == 3
    assert [attempt["diagnosis"]["cause"] for attempt in attempts] == ["infrastructure"] * 2


def test_an_image_that_does_not_run_as_root_and_a_checkpoint_of_links(bench, engine, tmp_path):
    tag = make_image(engine, f"twinrun-test:{secrets.token_hex(4)}", "USER 1000")
    (tmp_path / "blob").write_text('{"scale": 3}')
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "config.json").symlink_to(Path("..", "blob"))
    reads = (
        "model.py",
        '"StandInKernel"',
        """f"User{__import__('os').getuid()}Read{len(open('/checkpoint/config.json').read())}\"""",
    )
    bench.set(runtime="docker")
    try:
        after = bench.target(reads, image=tag, model=str(tmp_path / "snapshot")).arms.after
    finally:
        remove_image(engine, tag)
    assert after.kernels == ["User1000Read12"]


# What a server does with its hub cache, and what a faulty patch might. It prints what came of it.
USES_THE_HUB = """
    import json, os, pathlib, sys
    def written(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            return bool(path.write_text("changed"))
        except OSError:
            return False
    own = pathlib.Path(os.environ["HF_HUB_CACHE"], "models--team--draft")
    by_name = own / "snapshots" / (own / "refs/main").read_text() / "config.json"
    given = pathlib.Path(json.loads(sys.argv[sys.argv.index("-sc") + 1])["model"], "config.json")
    shared = [given, by_name, pathlib.Path(sys.argv[2], "config.json"), pathlib.Path("/huggingface/new")]
    private = [own / "refs/main", own / "blobs/new", pathlib.Path(os.environ["HF_MODULES_CACHE"], "code.py")]
    found = {
        "name": pathlib.Path(sys.argv[2]).name,
        "draft": [given.read_text(), by_name.read_text()],
        "written": [any(map(written, shared)), all(map(written, private))],
        "token": "HF_TOKEN" in os.environ,
    }
    print("FOUND", json.dumps(found), flush=True)
    return "StandInKernel"
"""


def test_an_arm_has_what_its_arguments_name_on_the_hub_and_can_change_none_of_it(
    twinrun, standin_image, tmp_path
):
    cache = tmp_path / "hub"
    patch = write_diff(tmp_path / "change.diff", ("model.py", '    return "StandInKernel"\n', USES_THE_HUB))
    words = ["run", "--image", standin_image, "--patch", patch, "--model", hub.NAME, "--no-inspect", "--json"]
    words += ["--suite", "loads", "--", "-sc", json.dumps({"model": hub.DRAFT}), "--tokenizer", "team/absent"]

    def run(**env):
        done = twinrun(*words, HF_ENDPOINT=server.url, HF_TOKEN=server.token, HF_HUB_CACHE=cache, **env)
        [target] = done.json["targets"]
        log = tmp_path / "home/artifacts" / done.json["id"] / target["arms"]["after"]["attempts"][0]["log"]
        [line] = [line for line in log.read_text().splitlines() if line.startswith("FOUND")]
        return json.loads(line.removeprefix("FOUND")), " ".join(target["notes"])

    with hub.on_loopback(f"hf_{secrets.token_hex()}") as server:
        found, notes = run()
        server.listing_status = 503
        again, later_notes = run(TWINRUN_PASS_ENV='["HF_TOKEN"]')
    draft = hub.DRAFT_FILES["config.json"].decode()
    assert found == {"name": "model", "draft": [draft, draft], "written": [False, True], "token": False}
    assert again == found | {"token": True}
    assert not any(file.read_bytes() == b"changed" for file in cache.rglob("*") if file.is_file())
    assert "team/absent was not fetched in advance" in notes
    assert "cached copy" not in notes
    assert all(f"cached copy of {name} is used" in later_notes for name in (hub.NAME, hub.DRAFT))


@pytest.fixture
def image_with(engine, standin_image):
    made = []

    def make(path, script, changes=None):
        container = engine.containers.create(standin_image)
        container.put_archive("/", tar_stream({path: f"#!/bin/sh\n{script}\n".encode()}))
        made.append(container.commit("twinrun-test", secrets.token_hex(4), changes=changes).tags[0])
        container.remove()
        return made[-1]

    yield make
    for tag in made:
        engine.images.remove(tag, force=True, noprune=True)


@pytest.mark.parametrize("rest", [[], ["vllm", "serve"]])
def test_ngcs_entry_point_comes_before_the_server(bench, image_with, rest):
    path = "/opt/nvidia/nvidia_entrypoint.sh"
    image = image_with(path, 'export COMPAT=Forward; exec "$@"', f"ENTRYPOINT {json.dumps([path, *rest])}")
    bench.set(runtime="docker")
    reads = ("model.py", '"StandInKernel"', "__import__('os').environ['COMPAT']")
    assert bench.target(reads, image=image).arms.after.kernels == ["Forward"]


@pytest.mark.parametrize(
    ("listed", "gets"), [("", "none"), ("GPU-b", "GPU-b"), ("GPU-a GPU-b", "GPU-a, GPU-b"), ("GPU-a", None)]
)
def test_an_arm_starts_only_on_the_gpus_that_it_was_given(image_with, tmp_path, listed, gets):
    """This engine ignores the variable, as Podman does a request."""
    image = image_with("/usr/bin/nvidia-smi", f"echo {listed}")
    gpu = Gpu(index=0, uuid="GPU-a", name="H100", compute_capability=9, memory_mib=1, used_mib=0, driver="1")
    with closing(DockerRuntime("a-run", tmp_path, print, node=Node(name="n", gpus_by="variable"))) as runtime:
        start = runtime.start(Launch(runtime.stock(image, [], []), tmp_path / "log", gpus=[gpu], probe=b""))
        if gets:
            with pytest.raises(NodeFault, match=f"GPUs GPU-a, but its container gets {gets}\\."), start:
                pass
        else:
            with start as running:
                assert running.api_key


def test_omnis_stages_get_the_gpus_that_they_are_known_to_use(bench, standin_image, tmp_path):
    gpus = [{"name": "H100", "count": 2, "compute_capability": 9.0, "memory_gib": 80}]
    bench.set(runtime="docker", nodes=[Node(name="n", gpus=gpus, gpus_by="variable")])

    def run(name, model_type):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps({"model_type": model_type}))
        target = bench.target(image=standin_image, model=str(tmp_path / name), args="--omni", null=True)
        return len(target.arms.after.gpus), any("--gpus" in note for note in target.notes)

    assert run("Qwen3-Omni-FP4", "qwen3_omni_moe") == (2, False)
    assert run("voice", "qwen3_tts") == (1, True)
    with pytest.raises(BadInput, match="Give --gpus 2"):
        run("export", "qwen3_omni_moe")


def test_a_query_has_no_gpu_and_its_commit_asks_for_those_of_its_base(engine, image_with):
    base = engine.images.get(image_with("/unused", "", "ENV NVIDIA_VISIBLE_DEVICES=all"))
    with Queries(engine, LOCAL, {}).finished(base.id, "it", {"agent.py": b""}) as container:
        assert "NVIDIA_VISIBLE_DEVICES=void" in container.attrs["Config"]["Env"]
        image = layers._commit(container, base, f"twinrun-test:{secrets.token_hex(4)}", [])
    engine.images.remove(image.id, noprune=True)
    assert "NVIDIA_VISIBLE_DEVICES=all" in image.attrs["Config"]["Env"]


def test_a_helper_container_that_ends_without_a_word_is_still_explained(engine, standin_image):
    job = {"agent.py": b"raise SystemExit(137)"}
    with (
        pytest.raises(NodeFault, match="status 137"),
        Queries(engine, LOCAL, {}).finished(standin_image, "it", job),
    ):
        pass


def test_an_image_that_cannot_be_had(twinrun, engine, empty_checkpoint):
    """Nothing listens on port 1, so the pull fails without leaving this machine."""
    for image, code in [("127.0.0.1:1/absent:1", 3), ("Not A Name", 2)]:
        done = twinrun("run", "--image", image, "--null", "--model", empty_checkpoint)
        assert done.code == code
        assert image in done.out + done.err
        assert "Traceback" not in done.err
