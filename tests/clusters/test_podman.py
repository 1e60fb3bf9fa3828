"""What is particular to Podman and CDI."""

import os
import secrets
from contextlib import closing
from pathlib import Path

import pytest

from tests.clusters.podman import CDI_SPEC, DRIVER
from twinrun.errors import NodeFault
from twinrun.runtimes import registry
from twinrun.runtimes.docker.nodes import Node
from twinrun.runtimes.docker.runtime import DockerRuntime

pytestmark = pytest.mark.inside("podman")
NAMES_ITS_DEVICES = (
    "model.py",
    '"StandInKernel"',
    """"Has" + "".join(path[-1] for path in __import__("glob").glob("/dev/nvidia*"))""",
)


@pytest.fixture
def on_gpu_1(bench, standin_image, monkeypatch):
    monkeypatch.setenv("PATH", f"{DRIVER}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    bench.set(runtime="docker")
    return lambda: bench.target(NAMES_ITS_DEVICES, image=standin_image)


@pytest.fixture
def spec():
    """The machine's CDI spec, which is put back afterwards."""
    file = Path(CDI_SPEC)
    was = file.read_text()
    yield file
    file.write_text(was)


def test_an_arm_has_its_gpu_and_no_other_with_no_settings(on_gpu_1):
    after = on_gpu_1().arms.after
    assert (after.kernels, [gpu.uuid for gpu in after.gpus]) == (["Has1"], ["GPU-1"])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [("GPU-1", "GPU-of-old", "unresolvable CDI devices"), ('"/dev/nvidia1', '"/dev/nvidia0', "gets GPU-0")],
)
def test_a_stale_spec_is_an_error(on_gpu_1, spec, old, new, said):
    spec.write_text(spec.read_text().replace(old, new))
    target = on_gpu_1()
    assert (target.verdict, said in target.reason) == ("error", True), target.reason


def test_a_node_with_a_url_finds_its_gpus_through_cdi(spec, tmp_path):
    def found(gpus_by):
        node = Node(name="far", url=os.environ["DOCKER_HOST"], gpus_by=gpus_by)
        with closing(DockerRuntime("a-run", tmp_path, print, node=node)) as runtime:
            return [gpu.uuid for gpu in runtime.gpus()]

    assert found("cdi") == ["GPU-0", "GPU-1"]
    spec.unlink()
    assert found("request") == []
    with pytest.raises(NodeFault, match="unresolvable CDI devices"):
        found("cdi")


def test_a_node_with_a_url_serves_through_the_relay(bench, standin_image):
    bench.set(runtime="docker", nodes=[Node(name="far", url=os.environ["DOCKER_HOST"], gpus_by="cdi")])
    after = bench.target(NAMES_ITS_DEVICES, image=standin_image).arms.after
    assert after.kernels == [f"Has{after.gpus[0].index}"]


def test_an_image_that_podman_built_is_pinned_by_its_id(engine, standin_image, tmp_path):
    image, name = engine.images.get(standin_image), f"localhost/own:{secrets.token_hex(4)}"
    image.tag(*name.split(":"))
    [provider] = registry.providers("docker", {}, tmp_path)
    try:
        assert provider.pinned(name, print, moves=True) == image.id
    finally:
        engine.images.remove(name)
