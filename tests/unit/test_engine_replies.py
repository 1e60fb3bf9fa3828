"""What engines say that are newer than the one under the other tests."""

import hashlib
import json
from types import SimpleNamespace

import pytest
from docker.models.images import Image

from twinrun.errors import BadInput, NodeUnfit
from twinrun.runtimes.docker import engines, images
from twinrun.runtimes.docker.nodes import LOCAL
from twinrun.runtimes.docker.runtime import _age

ID, OTHER = "sha256:" + "a" * 64, "sha256:" + "b" * 64


def pulled_from(repository):
    return {"Identity": {"Pull": [{"Repository": repository}]}}


@pytest.fixture
def resolve(monkeypatch, tmp_path):
    def resolved(repository, attrs, api="1.53", events=()):
        image, pulls = Image({"Id": ID, "RepoDigests": [f"{repository}@{ID}"], **attrs}), []
        engine = SimpleNamespace(
            images=SimpleNamespace(get=lambda _: image),
            api=SimpleNamespace(api_version=api, pull=lambda name, **_: pulls.append(name) or events),
            version=lambda: {"Components": [{"Name": "Engine"}]},
            close=lambda: None,
        )
        monkeypatch.setattr(images, "connect", lambda _: engine)
        return images.resolve_image(LOCAL, f"{repository}:nightly", tmp_path, print, or_the_copy=False), pulls

    return resolved


@pytest.mark.parametrize(
    "attrs", [{}, {"Identity": {"Build": [{"Ref": "x"}]}}, pulled_from("docker.io/other/vllm")]
)
def test_the_containerd_stores_digest_does_not_get_an_own_image_pulled_over(resolve, attrs):
    assert resolve("team/vllm", attrs) == (ID, [])


@pytest.mark.parametrize(
    ("repository", "attrs", "api", "digest"),
    [
        ("team/vllm", pulled_from("docker.io/team/vllm"), "1.53", ID),
        ("registry.invalid:5000/vllm", pulled_from("registry.invalid/vllm"), "1.53", ID),
        ("team/vllm", {}, "1.52", ID),
        ("team/vllm", {"RepoDigests": [f"team/vllm@{OTHER}"]}, "1.53", OTHER),
    ],
)
def test_a_registrys_image_is_pulled_afresh_in_either_store(resolve, repository, attrs, api, digest):
    assert resolve(repository, attrs, api) == (f"{repository}@{digest}", [f"{repository}:nightly"])


@pytest.mark.parametrize("event", [{"error": "disk full"}, {"errorDetail": {"message": "disk full"}}])
def test_a_pull_that_fails_midway_does_not_pass_for_the_old_copy(resolve, event):
    with pytest.raises(NodeUnfit, match="disk full"):
        resolve("team/vllm", pulled_from("docker.io/team/vllm"), events=[{"status": "Pulling"}, event])


def test_an_image_needs_no_date():
    assert "an unknown day" in _age("vllm:nightly", Image({"Id": ID}))[0]


def test_a_context_is_followed_only_to_this_machine(monkeypatch, tmp_path):
    def choose(host):
        endpoints = {"docker": {"Host": host, "SkipTLSVerify": False}}
        (folder / "meta.json").write_text(json.dumps({"Name": "x", "Metadata": {}, "Endpoints": endpoints}))

    folder = tmp_path / "contexts" / "meta" / hashlib.sha256(b"x").hexdigest()
    folder.mkdir(parents=True)
    (tmp_path / "config.json").write_text('{"currentContext": "x"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    engine = SimpleNamespace(api=SimpleNamespace())
    monkeypatch.setattr("docker.from_env", lambda **_: engine)
    choose(f"unix://{tmp_path}/rootless.sock")
    assert engines.connect() is engine
    choose("ssh://me@gpus.invalid")
    with pytest.raises(BadInput, match="context x names another machine"):
        engines.connect()
