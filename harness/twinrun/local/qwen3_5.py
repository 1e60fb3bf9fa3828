"""A two-layer Qwen3.5 with random weights and a quantized head. It shows loading, never accuracy."""

import json
from pathlib import Path

from twinrun.local import nvfp4
from twinrun.local.miniatures import (
    MARKERS,
    VOCABULARY,
    Shapes,
    copy_marked_tokenizer,
    mlp_shapes,
    random_weights,
)

_HIDDEN = 256
_HEADS, _HEAD_SIZE = 2, 128
_MLP_SIZE = 64
_KERNEL = 4
_MODEL = "model.language_model"
_CONFIG = {
    # Dense, since vLLM 0.22.0 cannot run experts without AVX-512. Both forms build their head in one place.
    "architectures": ["Qwen3_5ForConditionalGeneration"],
    "model_type": "qwen3_5",
    "dtype": "bfloat16",
    "tie_word_embeddings": False,
    "image_token_id": MARKERS["image_token"][1],
    "video_token_id": MARKERS["video_token"][1],
    "vision_start_token_id": MARKERS["vision_bos_token"][1],
    "vision_end_token_id": MARKERS["vision_eos_token"][1],
    "text_config": {
        "vocab_size": VOCABULARY,
        "hidden_size": _HIDDEN,
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention", "full_attention"],
        "num_attention_heads": _HEADS,
        "num_key_value_heads": _HEADS,
        "head_dim": _HEAD_SIZE,
        "linear_num_key_heads": _HEADS,
        "linear_num_value_heads": _HEADS,
        "linear_key_head_dim": _HEAD_SIZE,
        "linear_value_head_dim": _HEAD_SIZE,
        "linear_conv_kernel_dim": _KERNEL,
        "intermediate_size": _MLP_SIZE,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e7,
            "partial_rotary_factor": 0.25,
            "mrope_section": [6, 5, 5],
            "mrope_interleaved": True,
        },
    },
    "vision_config": {
        "depth": 1,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_heads": 2,
        "out_hidden_size": _HIDDEN,
    },
}
_PREPROCESSOR = {
    "processor_class": "Qwen3VLProcessor",
    "image_processor_type": "Qwen2VLImageProcessorFast",
    "video_processor_type": "Qwen3VLVideoProcessor",
    "patch_size": 16,
}


def build(source: Path, folder: Path) -> None:
    """The vision tower gets no weights, so vLLM serves this only with `--language-model-only`."""
    layers = ["lm_head", *(f"{_MODEL}.layers.1.self_attn.{part}_proj" for part in "qkvo")]
    nvfp4.save_mixed(folder, _CONFIG, nvfp4.quantize(_weights(), layers), layers)
    copy_marked_tokenizer(source, folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(_PREPROCESSOR, indent=2))


def _weights() -> nvfp4.Tensors:
    width = _HEADS * _HEAD_SIZE
    linear, full = f"{_MODEL}.layers.0.linear_attn", f"{_MODEL}.layers.1.self_attn"
    shapes: Shapes = {
        "lm_head.weight": (VOCABULARY, _HIDDEN),
        f"{_MODEL}.embed_tokens.weight": (VOCABULARY, _HIDDEN),
        f"{_MODEL}.norm.weight": (_HIDDEN,),
        f"{linear}.in_proj_qkv.weight": (3 * width, _HIDDEN),
        f"{linear}.in_proj_z.weight": (width, _HIDDEN),
        f"{linear}.in_proj_a.weight": (_HEADS, _HIDDEN),
        f"{linear}.in_proj_b.weight": (_HEADS, _HIDDEN),
        f"{linear}.conv1d.weight": (3 * width, 1, _KERNEL),
        f"{linear}.A_log": (_HEADS,),
        f"{linear}.dt_bias": (_HEADS,),
        f"{linear}.norm.weight": (_HEAD_SIZE,),
        f"{linear}.out_proj.weight": (_HIDDEN, width),
        # Each head's query comes with a gate for its output.
        f"{full}.q_proj.weight": (2 * width, _HIDDEN),
        f"{full}.k_proj.weight": (width, _HIDDEN),
        f"{full}.v_proj.weight": (width, _HIDDEN),
        f"{full}.o_proj.weight": (_HIDDEN, width),
        f"{full}.q_norm.weight": (_HEAD_SIZE,),
        f"{full}.k_norm.weight": (_HEAD_SIZE,),
    }
    for layer in (f"{_MODEL}.layers.0", f"{_MODEL}.layers.1"):
        shapes[f"{layer}.input_layernorm.weight"] = (_HIDDEN,)
        shapes[f"{layer}.post_attention_layernorm.weight"] = (_HIDDEN,)
        shapes |= mlp_shapes(f"{layer}.mlp", _HIDDEN, _MLP_SIZE)
    return random_weights(shapes)
