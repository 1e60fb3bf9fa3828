"""The shipped fixes' local targets, each on its real release. The demo runs the fifth."""

import pytest

from twinrun.fixes.folders import load_fix
from twinrun.fixes.releases import release_source
from twinrun.patches import apply_patch, apply_to_folder, read_patch
from twinrun_service.settings import Settings

pytestmark = pytest.mark.releases

HEAD, PREDICTOR = "qwen3-5-quantized-lm-head", "qwen3-omni-code-predictor-numerics"


def targets(twinrun, *args, verdict):
    done = twinrun("run", *args, "--json")
    assert done.out, done.err
    assert done.json["verdict"] == verdict, [target["reason"] for target in done.json["targets"]]
    return done.json["targets"]


def probed(twinrun, fix):
    """The probe's metrics, before and after."""
    [target] = targets(twinrun, fix, "--local", verdict="fixed")
    assert (target["arms"]["before"]["failure"], target["arms"]["after"]["status"]) == (
        "missed_limit",
        "sound",
    )
    return [{delta["metric"]: delta[arm] for delta in target["deltas"]} for arm in ("before", "after")]


@pytest.mark.parametrize(
    ("fix", "package", "version", "files"),
    [(HEAD, "vllm", "0.22.0", 4), (PREDICTOR, "vllm-omni", "0.18.0", 1)],
)
def test_a_fix_applies_to_its_release_once(fix, package, version, files):
    patch = read_patch(load_fix(fix).patch_paths)
    application = apply_to_folder(patch, release_source(package, version, Settings().cache, print))
    assert (application.status, application.skipped, len(application.changes)) == ("applies", [], files)
    patched = {change.path: change.after for change in application.changes}
    assert apply_patch(patch, patched).status == "already_applied"


def test_the_padding_of_fp4_scales_is_zeroed(twinrun):
    before, after = probed(twinrun, "fp4-padded-scales")
    assert before == {
        "dirty_padding_bytes": 128 * 492 - 5 * 490,
        "lost_scales": 0,
        "refused_multiplications": 1,
    }
    assert after == dict.fromkeys(before, 0)


def test_radios_layer_scales_survive_a_refit(twinrun):
    before, after = probed(twinrun, "radio-layerscale-fill")
    assert before == pytest.approx(
        {"feature_error": 0.72, "filled_scale_error": 0.5, "unloaded_scales": 4, "stored_scale_error": 0.25},
        abs=0.02,
    )
    assert after == pytest.approx(dict.fromkeys(before, 0), abs=1e-6)


def test_the_code_predictor_matches_transformers(twinrun):
    before, after = probed(twinrun, PREDICTOR)
    assert before["logit_error"] == pytest.approx(0.22, abs=0.02)
    assert before["rounding_error"] < before["logit_error"] / 10
    assert after["logit_error"] < 2**-8


def test_a_qwen3_5_with_a_quantized_head_is_served(twinrun):
    miniature, control = targets(twinrun, HEAD, "--local", verdict="fixed")
    assert (
        "no module or parameter named 'lm_head.input_scale'"
        in miniature["arms"]["before"]["diagnosis"]["line"]
    )
    assert (miniature["arms"]["after"]["status"], control["verdict"]) == ("sound", "no_harm")
