"""Real vLLM, compiled, on a real GPU. The `vllm` on the PATH has to be 0.22.0."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from twinrun.checkpoints.local import local_checkpoint
from twinrun.runtimes.gpus import find_gpus
from twinrun_service.settings import Settings

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def checkpoint():
    assert find_gpus(), "this machine has no GPU"
    assert shutil.which("vllm"), "no vllm is on the PATH"
    given = os.environ.get("TWINRUN_TEST_CHECKPOINT")
    return given or local_checkpoint("local:smollm2-1.7b-nvfp4", Settings().cache, print)


def test_the_demo_uses_the_gpu_and_warm_kernels_hide_no_fault(twinrun, checkpoint):
    done = twinrun("demo", "--json", "--model", checkpoint)
    print(done.err)
    assert done.code == 0
    planted, small, harmless = (run["targets"][0] for run in done.json["runs"])
    assert (harmless["numerics"]["finding"], len(harmless["arms"]["after"]["gpus"])) == ("identical", 1)
    assert (planted["verdict"], small["numerics"]["module"]) == ("regressed", "layers.13.mlp.down_proj")


def test_changed_code_is_seen_to_run_and_watching_changes_no_bit(checkpoint, tmp_path):
    venv = Path(shutil.which("vllm")).parents[1]
    watching = [sys.executable, "-m", "benchmarks.watching", venv, checkpoint, tmp_path]
    assert subprocess.run(watching, cwd=Path(__file__).parents[2]).returncode == 0
