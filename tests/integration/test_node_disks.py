"""Checkpoints on a disk that twinrun cannot see."""

import os
import secrets
import shutil
import socket
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import eventually, needs_system_libraries
from tests.standin import hub
from tests.unit.test_inspection import BF16, DOWN, EXPERTS, FP8, MODELOPT, QUERY, Checkpoint
from twinrun.checkpoints.companions import Companion
from twinrun.checkpoints.fetching import fetch_checkpoint
from twinrun.checkpoints.inspection import inspect_checkpoint
from twinrun.errors import BadInput, NodeUnfit
from twinrun.local.archives import tar_stream
from twinrun.local.host import SITE_PACKAGES, VENV, installed, libraries
from twinrun.runtimes.base import Launch
from twinrun.runtimes.docker.node_disk import prune_downloads
from twinrun.runtimes.docker.runtime import DockerRuntime

pytestmark = pytest.mark.docker


@pytest.fixture
def runtime_on(host, tmp_path):
    @contextmanager
    def opened(image=host.image, **fields):
        with closing(DockerRuntime("a-run", tmp_path, print, node=host.node(**fields))) as runtime:
            yield runtime, runtime.stock(image, [], [])

    return opened


def moved(host, folder):
    there = host.disk / secrets.token_hex(4)
    shutil.copytree(folder, host.seen_from_here(there), symlinks=True)
    assert not there.exists()
    return there


def served_config(host, runtime, build, folder, log):
    with runtime.start(Launch(build, log, folder)):
        served = eventually(lambda: log.read_text().partition("model='")[2]).partition("'")[0]
        [container] = host.engine.containers.list(filters={"label": "twinrun.run"})
        return container.exec_run(
            ["python3", "-c", f"print(open('{served}/config.json').read())"]
        ).output.strip()


def test_a_node_finds_in_a_checkpoint_what_this_machine_would(host, runtime_on, tmp_path):
    (tmp_path / "model").mkdir()
    spoiled = Checkpoint(tmp_path / "model", MODELOPT)
    spoiled.tensors[f"{DOWN}.weight_scale"] = np.resize(np.arange(256, dtype=np.uint8), (128, 8)).view(FP8)
    odd = np.resize([1, np.nan, -2, -2, 0, -0.0, 0, np.inf], (128, 8))
    for number, dtype in enumerate([BF16, np.float16, np.float32]):
        spoiled.tensors[f"{EXPERTS}.{number}.up_proj.weight_scale"] = odd.astype(dtype)
    spoiled.tensors[f"{QUERY}.weight_scale_2"] = np.array(-3, np.float32)
    folder = spoiled.save()
    with runtime_on() as (runtime, build):
        checkpoint = runtime.disk.fetch(str(moved(host, folder)), None, build)
        assert checkpoint.revision == fetch_checkpoint(str(folder), None, print).revision
        found = runtime.disk.inspect(checkpoint.folder, build, 3, False)
        assert found == inspect_checkpoint(folder, tensor_parallel=3)
        messages = " ".join(problem.message for problem in found.problems)
        assert all(part in messages for part in ("NaN in 8 of", "NaN in 256 of", "negative in 504", "Is -3"))

        first, second = sorted(folder.glob("*.safetensors"))
        first.write_bytes(first.read_bytes()[:-9])
        second.write_text("version https://git-lfs.github.com/spec/v1\n")
        found = runtime.disk.inspect(moved(host, folder), build, 1, False)
        assert found == inspect_checkpoint(folder)
        assert [problem.message[:8] for problem in found.problems] == ["Is cut: ", "Is a Git"]


def test_links_are_followed_on_the_node_but_not_to_a_socket(host, runtime_on, tmp_path):
    blob, folder = host.checkpoint() / "config.json", host.checkpoint()
    host.seen_from_here(blob).write_text('{"linked": 1}')
    host.seen_from_here(folder / "config.json").unlink()
    host.seen_from_here(folder / "config.json").symlink_to(Path("..", blob.parent.name, blob.name))
    with runtime_on() as (runtime, build):
        assert served_config(host, runtime, build, folder, tmp_path / "log") == b'{"linked": 1}'
    with socket.socket(socket.AF_UNIX) as ours, runtime_on() as (runtime, build):
        ours.bind(str(host.seen_from_here("/run/ours.sock")))
        host.seen_from_here(folder / "weights").symlink_to("/run/ours.sock")
        with pytest.raises(BadInput, match="is a socket"):
            runtime.disk.fetch(str(folder), None, build)


def test_what_a_node_lacks_is_left_to_another(host, runtime_on):
    with runtime_on() as (runtime, build):
        for model, message in [
            (f"{host.disk}/absent", "absent does not exist on the node far"),
            (f"{host.folder}/log/below", "not a directory"),
            ("./relative", "absolute path"),
            (hub.NAME, "cannot download"),
        ]:
            with pytest.raises(NodeUnfit, match=message):
                runtime.disk.fetch(model, None, build)
        with pytest.raises(BadInput, match=r"no config\.json"):
            runtime.disk.fetch(str(host.folder / "server"), None, build)
        with pytest.raises(NodeUnfit, match="an id cannot be pulled"):
            runtime.stock(f"sha256:{'0' * 64}", [], [])


def test_a_checkpoint_made_here_is_copied_once(host, runtime_on, tmp_path, monkeypatch, capsys):
    (tmp_path / "made").mkdir()
    (tmp_path / "made" / "config.json").write_text('{"made": "here"}')
    monkeypatch.setattr("twinrun.runtimes.far_disk.local_checkpoint", lambda *_: tmp_path / "made")
    with runtime_on() as (runtime, build):
        [checkpoint] = {runtime.disk.fetch("local:tiny", None, build) for _ in range(2)}
        assert served_config(host, runtime, build, checkpoint.folder, tmp_path / "log") == b'{"made": "here"}'
    assert capsys.readouterr().out.count("Copying") == 1


def test_the_image_on_trial_never_has_the_nodes_disk_to_itself(host, bench, monkeypatch):
    container = host.engine.containers.create(host.image)
    # Its hub client would be the one to download, with the token and the right to write.
    client = {f"{VENV}/{SITE_PACKAGES}/huggingface_hub.py": b"raise ImportError('the image on trial ran')"}
    container.put_archive("/", tar_stream(client))
    container.commit("twinrun-test", "on-trial")
    container.remove()
    bench.set(runtime="docker", nodes=[host.node()])
    after = {"image": "twinrun-test:on-trial", "args": f"--spec-model {hub.DRAFT}"}
    target = bench.target(image=host.image, model=str(host.checkpoint()), after=after)
    [note] = [note for note in target.notes if hub.DRAFT in note]
    assert "No module named 'huggingface_hub'" in note


def test_a_killed_download_is_pruned_on_the_node(host, tmp_path):
    cache = host.checkpoint()
    left = host.seen_from_here(cache / "models--team--model" / "blobs" / "1f.incomplete")
    left.parent.mkdir(parents=True)
    left.write_text("half")
    os.utime(left, (0, 0))
    assert prune_downloads(
        host.node(hub_cache=str(cache), tools_image=host.image), tmp_path, dry_run=False
    ) == [4]
    assert not left.exists()


def test_a_download_goes_to_the_node_and_serves_when_the_hub_is_down(
    host, runtime_on, tmp_path, monkeypatch, capsys
):
    needs_system_libraries()
    container = host.engine.containers.create(host.image)
    container.put_archive("/", tar_stream(installed(["huggingface-hub"]) | libraries()))
    container.commit("twinrun-test", "downloads")
    container.remove()
    token, cache = f"hf_{secrets.token_hex()}", host.disk / "hub"
    server = host.engine.containers.run(
        host.image, ["-c", Path(hub.__file__).read_text(), token], entrypoint="python3", detach=True
    )
    eventually(server.logs)
    server.reload()
    address = server.attrs["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]
    monkeypatch.setenv("HF_ENDPOINT", f"http://{address}")
    with runtime_on("twinrun-test:downloads", hub_cache=str(cache)) as (runtime, build):
        monkeypatch.setenv("HF_TOKEN", f"{token}-revoked")
        with pytest.raises(BadInput, match="HF_TOKEN") as refusal:
            runtime.disk.fetch(hub.NAME, None, build)
        monkeypatch.setenv("HF_TOKEN", token)
        checkpoint = runtime.disk.fetch(hub.NAME, None, build)
        draft = runtime.disk.companion(Companion(hub.DRAFT, None, "weights"), build)
        assert (checkpoint.notes, draft.config) == ((), {"a": "draft"})
        with monkeypatch.context() as offline:
            offline.setenv("HF_HUB_OFFLINE", "1")
            assert "HF_HUB_OFFLINE is set" in runtime.disk.fetch(hub.NAME, None, build).notes[0]
        monkeypatch.setenv("HF_ENDPOINT", f"http://{address}:1")
        assert runtime.disk.fetch(hub.NAME, None, build) == checkpoint
        server.remove(force=True)
        config = served_config(host, runtime, build, checkpoint.folder, tmp_path / "log")
        [problem] = runtime.disk.inspect(checkpoint.folder, build, 1, False).problems
    said = capsys.readouterr().out
    assert (checkpoint.revision, config) == (hub.COMMIT, hub.FILES["config.json"])
    assert problem.tensor == "model.safetensors"
    kept = host.seen_from_here(cache / checkpoint.folder)
    assert sorted(file.name for file in kept.iterdir()) == ["config.json", "model.safetensors"]
    assert not cache.exists()
    assert "the cached copy" in said
    assert token not in said + str(refusal.value)
