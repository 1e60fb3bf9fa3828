"""The replay on real vLLM, with a small Llama of random weights."""

import json
import re
import shutil
import time
from contextlib import closing

import pytest

from twinrun.checkpoints.local import local_checkpoint
from twinrun.runtimes.base import Launch, Shelf
from twinrun.runtimes.process.runtime import ProcessRuntime
from twinrun.suites.client import Client
from twinrun.suites.inside import Within
from twinrun.suites.replay.options import ReplaySpec
from twinrun.suites.replay.readings import Reading
from twinrun.suites.replay.suite import Replay
from twinrun_service.settings import Settings

pytestmark = pytest.mark.vllm

ARGS = ["--enforce-eager", "--max-model-len", "512", "--load-format", "dummy"]
# The rotary module is no longer called, which is harmless. The faults lie further on:
# late rows are too small in one layer, and in the next a row is taken for its neighbour.
EDITS = """
edits:
  - {file: vllm/model_executor/models/llama.py, in: LlamaAttention.forward, find: self.rotary_emb(,
     replace: self.rotary_emb.forward(}
  - file: vllm/model_executor/models/llama.py
    in: LlamaMLP.forward
    find: return x
    before: |
      x[300:] *= 0.97 if ".1." in self.down_proj.prefix else 1
      x[128:129] = x[127:128] if ".2." in self.down_proj.prefix else x[128:129]
"""
IN_EVERY_LINEAR = """
edits:
  - file: vllm/model_executor/layers/linear.py
    in: UnquantizedLinearMethod.apply
    find: return self._gemm_impl(layer, x, layer.weight, bias)
    before: |
"""
FOUR_BIT_INPUTS = """\
      step = x.abs().amax(-1, keepdim=True).clamp_min(1e-20) / 7
      x = (x / step).round() * step
"""
# A tile of columns, one row and an offset.
SMALL_FAULTS = """\
      out = self._gemm_impl(layer, x, layer.weight, bias)
      out[:, 128:144] *= 0.9 if ".1.mlp.gate_up" in layer.prefix else 1
      out[128:129] *= 0.98 if ".1.mlp.down" in layer.prefix else 1
      return out + out.abs().mean(-1, keepdim=True) * (0.05 if ".2.mlp.down" in layer.prefix else 0)
"""


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    source = local_checkpoint("local:smollm2-135m-nvfp4", Settings().cache, print)
    for file in source.glob("*token*.json"):
        shutil.copy(file, folder)
    config = json.loads((source / "config.json").read_text())
    del config["quantization_config"]
    sizes = dict(hidden_size=256, intermediate_size=512, num_attention_heads=4, num_key_value_heads=2)
    (folder / "config.json").write_text(json.dumps(config | sizes | {"num_hidden_layers": 3}))
    return folder


def test_faults_in_a_few_rows_are_placed_although_the_module_trees_differ(bench, llama, tmp_path):
    bench.set(cache=Settings().cache)
    (tmp_path / "edits.yaml").write_text(EDITS)
    patch = [str(tmp_path / "edits.yaml")]
    target = bench.target(
        image="local:vllm-0.29.0", model=str(llama), args=ARGS, patch=patch, suites=["replay"]
    )
    numerics = target.numerics
    assert (target.verdict, numerics.finding, numerics.module) == ("undecided", "diverged", "layers.1.mlp")
    assert [gap.name for gap in numerics.modules if gap.flagged] == ["layers.1.mlp", "layers.2.mlp"]
    assert [hunk.function for hunk in numerics.hunks] == ["LlamaMLP.forward"]
    assert (target.arms.before.starts, target.arms.after.starts) == (1, 1)


def test_small_faults_are_placed_in_modules_that_amplify_rounding(bench, llama, tmp_path):
    bench.set(cache=Settings().cache)
    patches = {}
    for kind, lines in (("before_patch", FOUR_BIT_INPUTS), ("patch", SMALL_FAULTS)):
        (tmp_path / f"{kind}.yaml").write_text(IN_EVERY_LINEAR + lines)
        patches[kind] = [str(tmp_path / f"{kind}.yaml")]
    target = bench.target(
        image="local:vllm-0.29.0", model=str(llama), args=ARGS, suites=["replay"], **patches
    )
    assert (target.verdict, target.numerics.module) == ("undecided", "layers.1.mlp.gate_up_proj")
    # No step is named, since in each of them the noise hides it. Rounding to bfloat16 adds up to 0.2%.
    assert re.search(r" is off by 10\.[012]% in its worst channel; ", target.numerics.reason)
    flagged = [gap.name for gap in target.numerics.modules if gap.flagged]
    assert flagged == ["layers.1.mlp.gate_up_proj", "layers.1.mlp.down_proj", "layers.2.mlp.down_proj"]


def test_two_ranks_equal_their_own_recording_within_its_cap_and_are_left_as_they_were(llama, tmp_path):
    cap, text = 16, list(range(100, 140))
    suite = Replay(ReplaySpec(name="replay", recording_mib=cap), 400)
    with closing(ProcessRuntime(Settings().cache, print)) as runtime:
        launch = Launch(
            build=runtime.stock("local:vllm-0.22.0", [], []),
            log=tmp_path / "server.log",
            checkpoint=llama,
            args=[*ARGS, "--served-model-name", "m", "--tensor-parallel-size", "2"],
            env={"OMP_NUM_THREADS": "1", "VLLM_CPU_KVCACHE_SPACE": "1"},
            inside=suite.inside,
            shelf=Shelf("7e57", writable=True),
        )
        with (
            runtime.start(launch) as arm,
            Client(arm.url, api_key=arm.api_key, model="m", timeout=300) as client,
        ):
            deadline = time.monotonic() + 600
            while not client.healthy():
                assert arm.exit_code() is None, arm.log()
                assert time.monotonic() < deadline, arm.log()
                time.sleep(1)
            at_first = client.score(text), client.generate(text, 8)
            before = list(suite.ask(client.within(Within("before", "7e57", arm.events)), suite.questions))
            after = list(
                suite.ask(client.within(Within("after", "7e57", arm.events, before)), suite.questions)
            )
            assert (client.score(text), client.generate(text, 8)) == at_first
            ranks = [event for event in arm.events() if "tensors" in event]
    found = suite.dissect(before, after)
    assert (found.numerics.finding, found.gap) == ("identical", None), found.numerics.reason
    assert len(ranks) == 4
    assert 0 < Reading.of(before).recorded_bytes <= cap << 20
    assert any(tensor.worst for tensor in Reading.of(before).tensors.values())
