"""The shipped edits against the source of real releases."""

import ast
import random
from pathlib import Path

import pytest

from twinrun.fixes.releases import release_source
from twinrun.patches import apply_patch, apply_to_folder, changed_code, read_patch
from twinrun_service.settings import Settings

pytestmark = pytest.mark.releases

OMNI, FP4, RADIO = "qwen3-omni-lm-head-prefix", "fp4-padded-scales", "radio-layerscale-fill"
RADIO_FILE = "vllm/model_executor/models/radio.py"


def edits(fix):
    return read_patch([Path(__file__).parents[2] / "fixes" / fix / "edits.yaml"])


def release(version):
    return release_source("vllm", version, Settings().cache, print)


def again(patch, files, application):
    return apply_patch(patch, files | {change.path: change.after for change in application.changes})


@pytest.mark.parametrize(
    ("fix", "version", "functions"),
    [
        (OMNI, "0.29.0", ["Qwen3MoeLLMForCausalLM.__init__"]),
        (OMNI, "0.35.0", ["Qwen3MoeLLMForCausalLM.__init__"]),
        (RADIO, "0.25.1", ["RadioModel.load_weights"]),
        (FP4, "0.11.0", ["scaled_fp4_quant", "flashinfer_scaled_fp4_mm"]),
    ],
)
def test_a_fix_applies_once_and_in_its_place(fix, version, functions):
    application = apply_to_folder(edits(fix), release(version))
    assert (application.status, application.skipped) == ("applies", [])
    code = [changed_code(change) for change in application.changes]
    assert [name for changed in code for name in changed.functions] == functions
    assert not any(changed.module_level for changed in code)
    assert again(edits(fix), {}, application).status == "already_applied"


def test_the_zero_fill_comes_and_goes(twinrun):
    versions = ["0.11.0", "0.11.1", "0.22.0", "0.23.0", "0.25.1", "0.29.0", "0.30.0"]
    done = twinrun(
        "fix", "track", Path(__file__).parents[2] / "fixes" / FP4 / "edits.yaml", *versions, "--json"
    )
    statuses = [entry["status"] for entry in done.json["releases"]]
    assert statuses == ["applies"] * 4 + ["already_applied"] * 2 + ["applies"]


FORK = {
    'elif sub.startswith("model.blocks."):': (
        'elif sub.endswith(("layer_scale1.lambda1", "layer_scale2.lambda1")):\n'
        "                vllm_key = self.exported_scale_name(sub)\n"
        '            elif self.legacy and sub.startswith("model.blocks."):'
    ),
    "weight_loader(param, weight)": (
        "if shard is None:\n"
        "                    weight_loader(param, weight)\n"
        "                else:\n"
        "                    weight_loader(param, weight, shard)"
    ),
}


def test_the_radio_fix_applies_to_a_reshaped_fork():
    def fork(data):
        text = data.decode()
        for old, new in FORK.items():
            assert text.count(old) == 1
            text = text.replace(old, new)
        return text.encode()

    [stock] = apply_to_folder(edits(RADIO), release("0.25.1")).changes
    application = apply_patch(edits(RADIO), {RADIO_FILE: fork(stock.before)})
    assert application.changes[0].after == fork(stock.after)
    assert again(edits(RADIO), {}, application).status == "already_applied"


@pytest.mark.parametrize(
    ("fix", "version", "made"),
    [
        (OMNI, "0.29.0", "prefix=maybe_prefix(prefix, 'lm_head')"),
        (RADIO, "0.25.1", "scale.data.fill_("),
        (FP4, "0.11.0", "torch.zeros((rounded_m,"),
    ],
)
def test_on_a_mutated_release_a_fix_applies_wholly_or_changes_nothing(fix, version, made):
    patch, rng = edits(fix), random.Random(0)
    changes = apply_to_folder(patch, release(version)).changes
    target = changes[0]
    stock = target.before.splitlines(True)
    place = next(
        n
        for n, pair in enumerate(zip(stock, target.after.splitlines(True), strict=False))
        if len(set(pair)) > 1
    )
    statuses = set()
    for _ in range(40):
        lines = list(stock)
        at = place + rng.randint(-3, 14 if fix == RADIO else 3)
        lines[at] = rng.choice([b"", lines[at] * 2, lines[at].replace(b"e", b"x"), b"# note\n" + lines[at]])
        try:
            before = ast.unparse(ast.parse(b"".join(lines)))
        except SyntaxError:
            continue
        files = {change.path: change.before for change in changes} | {target.path: b"".join(lines)}
        application = apply_patch(patch, files)
        statuses.add(application.status)
        if application.changes:
            assert ast.unparse(ast.parse(application.changes[0].after)).count(made) == before.count(made) + 1
            assert again(patch, files, application).status == "already_applied"
    assert statuses == {"applies", "drifted"}
