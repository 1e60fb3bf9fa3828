"""Moving tags, against a real registry on loopback."""

import secrets
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.conftest import eventually, tool
from tests.integration.hosts import accepts
from twinrun.errors import BadInput, Inconclusive, NodeUnfit
from twinrun.local.archives import tar_stream
from twinrun.runtimes.docker.images import find_image, resolve_image
from twinrun.runtimes.docker.nodes import LOCAL, Node

pytestmark = pytest.mark.docker


@contextmanager
def registry(folder):
    tool("docker-registry")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    (folder / "registry.yml").write_text(
        f"version: 0.1\nstorage: {{inmemory: {{}}}}\nhttp: {{addr: '127.0.0.1:{port}'}}\n"
    )
    with subprocess.Popen(["docker-registry", "serve", folder / "registry.yml"]) as process:
        try:
            eventually(lambda: accepts("127.0.0.1", port))
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture
def build(engine):
    made = []

    def built(name):
        files = tar_stream({"/build": secrets.token_bytes()})
        engine.api.import_image_from_data(files, *name.rsplit(":", 1))
        made.append(engine.images.get(name).id)
        return made[-1]

    yield built
    for id in made:
        engine.images.remove(id, force=True)


def test_a_moving_tag_is_pulled_afresh_and_pinned(engine, build, tmp_path):
    said = []
    with registry(tmp_path) as address:
        name = f"{address}/vllm:nightly"
        yesterday = build(name)
        engine.images.push(name)
        first = resolve_image(LOCAL, name, tmp_path, said.append)
        today = build(name)
        engine.images.push(name)
        engine.images.get(yesterday).tag(name)
        engine.images.remove(today, force=True)

        second = resolve_image(LOCAL, name, tmp_path, said.append)
        assert second.startswith(f"{address}/vllm@sha256:")
        assert resolve_image(LOCAL, first, tmp_path, said.append) == first
        assert [find_image(engine, LOCAL, pin, tmp_path, print).id for pin in (first, second)] == [
            yesterday,
            today,
        ]
        with pytest.raises(BadInput, match="There is no image"):
            resolve_image(LOCAL, f"{address}/vllm:absent", tmp_path, print)
        with pytest.raises(NodeUnfit, match="There is no image"):
            resolve_image(Node(name="one-of-many"), f"{address}/vllm:absent", tmp_path, print)
    assert not any("may be old" in message for message in said)
    with pytest.raises(Inconclusive):
        resolve_image(LOCAL, name, tmp_path, print, or_the_copy=False)
    assert resolve_image(LOCAL, name, tmp_path, said.append) == second
    assert "may be old" in said[-1]


def test_an_image_built_on_the_node_is_pinned_by_its_id_and_not_pulled(build, tmp_path):
    name, said = f"127.0.0.1:1/own:{secrets.token_hex(4)}", []
    id = build(name)
    assert [resolve_image(LOCAL, given, tmp_path, said.append) for given in (name, id)] == [id, id]
    assert said == []
