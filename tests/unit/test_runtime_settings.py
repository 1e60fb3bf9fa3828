"""Runtimes by name, each with its own table of settings."""

import re
import sys
from pathlib import Path

import pytest

from tests.standin import memory
from twinrun.errors import BadInput
from twinrun.runtimes import registry
from twinrun_service.settings import Settings, load_settings
from twinrun_service.vetting import doubts, faults

ROOT = Path(__file__).parents[2]
TWO_NODES = "[[runtimes.docker.nodes]]\nname = 'a'\n[[runtimes.docker.nodes]]\nname = 'b'\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    more = "plain = pathlib:Path\nbroken = no_such_module:Provider\n"
    more += "abstract = twinrun.runtimes.provider:Provider"
    monkeypatch.setattr(memory, "ENTRY_POINTS", memory.ENTRY_POINTS + more)
    monkeypatch.setattr(sys, "path", [*sys.path, str(memory.install(tmp_path))])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TWINRUN_HOME", str(tmp_path))

    def from_text(text):
        Path("twinrun.toml").write_text(text)
        return load_settings()

    return from_text


def names(settings):
    return [node.name for node in settings.providers()]


def test_a_keyword_outranks_a_variable_and_that_the_file(load, tmp_path, monkeypatch):
    assert Settings(home="/given").home == Path("/given")
    assert load("home = '/filed'").home == tmp_path
    text = "runtime = 'cluster'\n[runtimes.cluster]\npartition = 'filed'"
    assert load(text).providers()[0].settings.partition == "filed"
    monkeypatch.setenv("TWINRUN_RUNTIMES__CLUSTER__PARTITION", "varied")
    assert load(text).providers()[0].settings.partition == "varied"


def test_the_flat_key_for_nodes_outranks_the_table(load, monkeypatch):
    settings = load(TWO_NODES)
    assert names(settings) == [node.name for node in settings.usable_nodes] == ["a", "b"]
    assert (names(settings.with_options(nodes=[{"name": "c"}])), doubts(settings)) == (["c"], [])
    monkeypatch.setenv("TWINRUN_NODES", '[{"name": "d"}]')
    assert names(settings := load(TWO_NODES)) == ["d"]
    assert doubts(settings) == ["runtimes.docker.nodes: The setting `nodes` outranks it. Remove one of them."]


def test_a_mistake_in_a_table_troubles_only_its_runtime_and_the_service(load):
    settings = load("[runtimes.cluster]\npartiton = 'a'\n[runtimes.absent]\nkey = 1")
    assert names(settings) == ["local"]
    with pytest.raises(BadInput, match=r"runtime cluster: partiton: .*did you mean `partition`"):
        settings.providers("cluster")
    assert [line.partition(":")[0] for line in (*faults(settings), *doubts(settings))] == [
        "runtimes.cluster",
        "runtimes.absent",
    ]


@pytest.mark.parametrize(
    ("runtime", "said"),
    [
        ("podman", "no runtime `podman`. These are installed: .*docker, endpoint"),
        ("broken", "cannot be loaded: ModuleNotFoundError"),
        ("plain", "is no Provider, and as a Runtime lacks `gpus`"),
        ("abstract", "is incomplete: .*open"),
    ],
)
def test_a_runtime_that_cannot_work_is_explained(load, runtime, said):
    with pytest.raises(BadInput, match=said):
        load(f"runtime = '{runtime}'").providers()
    assert memory.MemoryProvider in registry.working()


def test_the_service_names_docker_only_for_the_column_of_that_name():
    files = [file for pattern in ("*.py", "*.html") for file in (ROOT / "service").rglob(pattern)]
    naming = sorted(file.name for file in files if re.search("docker", file.read_text(), re.IGNORECASE))
    assert naming == ["fleet.py", "tables.py"]
