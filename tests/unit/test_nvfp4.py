import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open

from twinrun.local import nvfp4

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def quantized(weight):
    return nvfp4.quantize({"layer.weight": np.asarray(weight, np.float32)}, ["layer"])


def steps(tensors):
    return (tensors["layer.weight_scale"].astype(float) * tensors["layer.weight_scale_2"]).repeat(16, axis=1)


def restored(tensors):
    packed = tensors["layer.weight"]
    codes = np.stack([packed % 16, packed // 16], axis=-1).reshape(len(packed), -1)
    return E2M1[codes] * steps(tensors)


def test_values_are_packed_two_a_byte_with_the_low_nibble_first():
    tensors = quantized([E2M1])
    assert tensors["layer.weight"].tobytes().hex() == "1032547698badcfe"
    assert tensors["layer.weight_scale"].astype(float).tolist() == [[448]]
    assert tensors["layer.weight_scale_2"] == np.float32(6 / 2688)


@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 4), st.floats(1e-6, 1e4))
def test_each_weight_becomes_the_nearest_value_that_its_block_can_hold(seed, rows, blocks, size):
    weight = np.random.default_rng(seed).normal(0, size, (rows, 16 * blocks)).astype(np.float32)
    tensors = quantized(weight)
    error = np.abs(restored(tensors) - weight)
    least = np.abs(steps(tensors)[..., None] * E2M1 - weight[..., None]).min(axis=-1)
    assert np.allclose(error, least, rtol=0, atol=size * 1e-5)
    assert np.linalg.norm(error) < 0.2 * np.linalg.norm(weight)


@pytest.mark.parametrize("peak", [0, 1e6])
def test_blocks_with_no_scale_come_back_as_zeros(peak):
    weight = np.zeros((3, 16))
    weight[0], weight[1] = peak, peak * 1e-12
    assert np.allclose(restored(quantized(weight)), [[peak], [0], [0]], atol=0)


def test_layers_that_vllm_fuses_share_their_global_scale():
    peaks = {"0.q_proj": 1, "0.k_proj": 2, "0.v_proj": 3, "0.o_proj": 1, "1.q_proj": 1}
    peaks |= {"0.gate_proj": 5, "0.up_proj": 4, "0.down_proj": 1}
    weights = {f"{layer}.weight": np.full((1, 16), peak * 2688.0) for layer, peak in peaks.items()}
    tensors = nvfp4.quantize(weights, list(peaks))
    assert [tensors[f"{layer}.weight_scale_2"] for layer in peaks] == [3, 3, 3, 1, 1, 5, 5, 1]


@pytest.mark.parametrize("weight", [np.ones(16), np.ones((2, 24)), np.full((2, 16), np.nan)])
def test_what_nvfp4_cannot_hold_is_refused(weight):
    with pytest.raises(ValueError, match="layer is not a finite matrix"):
        quantized(weight)


def test_a_checkpoint_has_modelopts_layout(tmp_path):
    weight = np.ones((8, 64), ml_dtypes.bfloat16)
    tensors = nvfp4.quantize({"layer.weight": weight, "lm_head.weight": weight}, ["layer"])
    nvfp4.save(tmp_path, {"model_type": "llama"}, tensors, ignore=["lm_head"])
    with safe_open(tmp_path / "model.safetensors", "numpy") as file:
        slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
        layout = {name: (part.get_dtype(), part.get_shape()) for name, part in slices.items()}
    assert layout == {
        "layer.weight": ("U8", [8, 32]),
        "layer.weight_scale": ("F8_E4M3", [8, 4]),
        "layer.weight_scale_2": ("F32", []),
        "layer.input_scale": ("F32", []),
        "lm_head.weight": ("BF16", [8, 64]),
    }
    scheme = {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16, "ignore": ["lm_head"]}
    config = json.loads((tmp_path / "config.json").read_text())
    assert config == {"model_type": "llama", "quantization_config": scheme}
