"""After does its imports while stock is asked, and touches their GPU only when stock has gone."""

import socket
import subprocess
import sys
import time
from contextlib import closing

import pytest

from tests.conftest import eventually
from tests.standin.installs import BREAKS_LOADING, HARMLESS
from twinrun.checkpoints.local import local_checkpoint
from twinrun.records.gpus import Gpu
from twinrun.runtimes import gates, jobs
from twinrun.runtimes.base import Launch
from twinrun.runtimes.docker.containers import LABEL
from twinrun.runtimes.docker.runtime import DockerRuntime
from twinrun.runtimes.process.runtime import ProcessRuntime
from twinrun.suites.client import Client
from twinrun_service.settings import Settings

pytestmark = pytest.mark.slow

CARD = Gpu(
    index=0, uuid="GPU-0", name="H100", compute_capability=9.0, driver="1", memory_mib=80_000, used_mib=0
)
ASKED = dict(suites=["gsm8k"], protocol={"shots": 0, "concurrency": 2})


@pytest.fixture
def seen(bench, tmp_path, monkeypatch):
    """What is said, each with how many servers had touched the GPU by then."""
    diary, said = tmp_path / "diary", []
    diary.touch()
    monkeypatch.setattr(ProcessRuntime, "gpus", lambda self: [CARD])

    def say(message):
        said.append((message, len(diary.read_text().split())))

    monkeypatch.setattr(ProcessRuntime, "wait_until_freed", lambda self, gpus: say("freed"))
    monkeypatch.setattr(bench.progress, "say", say, raising=False)
    return said, {"STANDIN_GPU_DIARY": str(diary), "STANDIN_DELAY": "0.03"}


def order(said):
    return [
        (text.split(":")[0].removeprefix("default, "), n)
        for text, n in said
        if "starting" in text or text == "freed"
    ]


def test_after_is_launched_before_stock_ends_and_waits_for_the_memory(bench, seen):
    said, env = seen
    target = bench.target(HARMLESS, **ASKED, env=env)
    assert (target.verdict, target.arms.before.starts, target.arms.after.starts) == ("no_harm", 1, 1)
    assert order(said) == [("freed", 0), ("before", 0), ("after", 1), ("freed", 1)]


def test_the_setting_turns_it_off(bench, seen):
    said, env = seen
    bench.set(side_by_side=False)
    bench.target(HARMLESS, **ASKED, env=env)
    assert order(said) == [("freed", 0), ("before", 0), ("freed", 1), ("after", 1)]


def test_a_start_that_ends_at_the_gate_is_made_anew_and_only_that_counts(bench, seen):
    said, env = seen
    dies = ("cli.py", "    faults = Faults.from_environment()\n", "    faults = 1 / 0\n")
    target = bench.target(dies, **ASKED, env=env)
    assert (target.verdict, target.arms.after.starts) == ("broke", 1)
    assert [who for who, _ in order(said)] == ["freed", "before", "after", "freed", "after"]


def test_a_fault_behind_the_gate_is_afters_own(bench, seen):
    target = bench.target(BREAKS_LOADING, **ASKED, env=seen[1])
    assert (target.verdict, target.arms.after.starts) == ("broke", 1)


INSPECTION = """
import os, sys, pathlib
began_early = not pathlib.Path("asked").exists()
pathlib.Path("begun").touch()
asked = sys.stdin.read()
sys.exit(1) if began_early and asked == "fail" else print(asked, began_early)
"""
SERVER = """
import pathlib, subprocess, sys, time
import twinrun_head_start
while not pathlib.Path("begun").exists():
    time.sleep(0.05)
pathlib.Path("asked").touch()
for asked in sys.argv[2:]:
    command = [sys.executable, "-m", "vllm.model_executor.models.registry"]
    print(subprocess.run(command, input=asked.encode(), capture_output=True).stdout.decode(), end="")
"""


@pytest.mark.parametrize(
    ("asked", "answers"), [(["one", "two"], ["one True", "two False"]), (["fail"], ["fail False"])]
)
def test_the_early_inspection_answers_once_and_its_failure_does_not_count(tmp_path, asked, answers):
    files = {"vllm/model_executor/models/registry.py": INSPECTION.encode(), **gates.head_start()}
    jobs.write(files, tmp_path)
    command = [sys.executable, "-c", SERVER, "serve", *asked]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == answers


@pytest.mark.vllm
def test_the_port_that_real_vllm_chose_is_kept_for_it_at_the_gate(tmp_path):
    cache = Settings().cache
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
    with closing(ProcessRuntime(cache, print)) as runtime:
        launch = Launch(
            build=runtime.stock("local:vllm-0.22.0", [], []),
            log=tmp_path / "server.log",
            checkpoint=local_checkpoint("local:smollm2-135m-nvfp4", cache, print),
            args=["--enforce-eager", "--max-model-len", "512", "--served-model-name", "m"],
            env={"VLLM_PORT": str(address[1])},
            inside=gates.files(closed=True),
        )
        with (
            runtime.start(launch) as arm,
            Client(arm.url, api_key=arm.api_key, model="m", timeout=60) as client,
        ):
            eventually(lambda: gates.would_hold(arm) or arm.exit_code() is not None, 600)
            with pytest.raises(OSError, match="in use"):
                socket.create_server(address).close()
            gates.open_gate(arm)
            eventually(client.healthy)
            assert f"127.0.0.1:{address[1]}" in arm.log()


@pytest.mark.vllm
@pytest.mark.docker
def test_real_vllm_waits_at_the_gate_with_no_weights_loaded(engine, tmp_path):
    cache = Settings().cache
    with closing(DockerRuntime("gate", cache, print)) as runtime:
        launch = Launch(
            build=runtime.stock("local:vllm-0.29.0", [], []),
            log=tmp_path / "server.log",
            checkpoint=local_checkpoint("local:smollm2-135m-nvfp4", cache, print),
            args=["--enforce-eager", "--max-model-len", "512", "--served-model-name", "m"],
            inside=gates.files(closed=True) | gates.head_start(),
        )
        with (
            runtime.start(launch) as arm,
            Client(arm.url, api_key=arm.api_key, model="m", timeout=60) as client,
        ):
            eventually(lambda: gates.would_hold(arm) or arm.exit_code() is not None, 600)
            time.sleep(10)
            assert (arm.exit_code(), "Loading weights" in arm.log()) == (None, False)
            # An early inspection that vLLM did not take would still be waiting.
            [container] = engine.containers.list(filters={"label": f"{LABEL}=gate"})
            assert "models.registry" not in str(container.top())
            gates.open_gate(arm)
            eventually(client.healthy)
            assert "Loading weights" in arm.log()
