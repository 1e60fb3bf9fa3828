import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import uv

from twinrun.checkpoints.inspection import inspect_checkpoint
from twinrun.local import nvfp4

LAYER = "model.layers.0.mlp.down_proj"


def test_exit_codes_and_output(twinrun, tmp_path):
    tensors = nvfp4.quantize({f"{LAYER}.weight": np.ones((16, 48), np.float32)}, [LAYER])
    nvfp4.save(tmp_path, {}, tensors, [])
    done = twinrun("inspect", tmp_path, "--json")
    assert (done.code, done.json) == (0, {"format": "modelopt-nvfp4", "problems": [], "warnings": []})
    done = twinrun("inspect", tmp_path, "--tensor-parallel-size", 2)
    assert done.code == 1
    assert f"problem: {LAYER}.weight: Its 48 inputs do not divide" in done.out


def test_a_folder_that_is_no_checkpoint(twinrun, tmp_path):
    done = twinrun("inspect", tmp_path)
    assert done.code == 2
    assert "no config.json" in done.err


@pytest.mark.releases
@pytest.mark.parametrize(
    ("tool", "packages", "family"),
    [
        ("modelopt", ["nvidia-modelopt[hf]==0.49.0", "transformers==5.23.0"], "modelopt"),
        ("llmcompressor", ["llmcompressor==0.15.0", "transformers==5.21.0"], "compressed-tensors"),
    ],
)
def test_what_the_real_quantizers_export(tmp_path, tool, packages, family):
    python, output = tmp_path / "venv/bin/python", tmp_path / "output"
    subprocess.run([uv.find_uv_bin(), "venv", "--python", sys.executable, tmp_path / "venv"], check=True)
    subprocess.run([uv.find_uv_bin(), "pip", "install", "-p", python, "torch==2.13.0", *packages], check=True)
    script = Path(__file__).with_name("quantize_tiny_model.py")
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    subprocess.run([python, script, tool, output], check=True, cwd=tmp_path, env=offline)
    for name in ("dense", "mlp-only", "weight-only", "experts", "mixed"):
        found = inspect_checkpoint(output / name, tensor_parallel=2)
        assert (found.format, found.problems) == (f"{family}-{'mixed' if name == 'mixed' else 'nvfp4'}", [])
        # Renaming within the header keeps every offset, and takes one scale away from its layer.
        for shard in (output / name).glob("*.safetensors"):
            shard.write_bytes(
                shard.read_bytes().replace(b'down_proj.weight_scale"', b'down_proj.weight_xxxxx"')
            )
        blamed = {problem.tensor.rpartition(".")[2] for problem in inspect_checkpoint(output / name).problems}
        assert blamed == {"weight_scale"}
    for folder in (output / "fp8", output / "unquantized/dense"):
        found = inspect_checkpoint(folder)
        assert (found.format[:9], found.problems) == ("not NVFP4", [])
