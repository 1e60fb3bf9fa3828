"""Runtimes from other packages: those of the stand-in, and the manual's example."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.standin import memory

EXAMPLE = Path(__file__).parents[2] / "examples" / "twinrun-example-runtime"


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Installs the runtimes `memory`, `bare` and `cluster`, and is the scheduler of the last."""
    monkeypatch.setattr(sys, "path", [*sys.path, str(memory.install(tmp_path / "standin-runtimes"))])
    monkeypatch.setattr(memory.ClusterProvider, "cluster", memory.Cluster())
    return memory.ClusterProvider.cluster


@pytest.fixture
def in_memory(bench, cluster):
    """The bench, for a test that needs no process of its own, no probe and no installation."""
    bench.set(runtime="memory")
    return bench


@pytest.fixture(scope="session")
def example_runtime(tmp_path_factory):
    """The folder that it is installed in."""
    target = tmp_path_factory.mktemp("example-runtime")
    command = [Path(sys.executable).with_name("uv"), "pip", "install", "--python", sys.executable]
    options = ["--offline", "--no-cache", "--no-deps", "--no-build-isolation", "--target", target]
    subprocess.run([*command, *options, EXAMPLE], check=True)
    return target
