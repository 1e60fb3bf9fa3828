"""A one-layer Qwen3-Omni with random weights and SmolLM2's tokenizer. It shows loading, never accuracy."""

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

# The real model's, so that a shape error has the numbers that its users see.
_HIDDEN = 2048
_HEADS, _KV_HEADS, _HEAD_SIZE = 4, 2, 64
_EXPERTS, _EXPERT_SIZE = 2, 64
_LAYER = "thinker.model.layers.0"
_CONFIG = {
    "architectures": ["Qwen3OmniMoeForConditionalGeneration"],
    "model_type": "qwen3_omni_moe",
    "dtype": "bfloat16",
    "enable_audio_output": False,
    "thinker_config": {
        "image_token_id": MARKERS["image_token"][1],
        "audio_token_id": MARKERS["audio_token"][1],
        "video_token_id": MARKERS["video_token"][1],
        "vision_start_token_id": MARKERS["vision_bos_token"][1],
        "audio_start_token_id": MARKERS["audio_bos_token"][1],
        "audio_end_token_id": MARKERS["audio_eos_token"][1],
        "text_config": {
            "vocab_size": VOCABULARY,
            "hidden_size": _HIDDEN,
            "num_hidden_layers": 1,
            "num_attention_heads": _HEADS,
            "num_key_value_heads": _KV_HEADS,
            "head_dim": _HEAD_SIZE,
            "num_experts": _EXPERTS,
            "num_experts_per_tok": 1,
            "moe_intermediate_size": _EXPERT_SIZE,
            "tie_word_embeddings": False,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 1e6,
                "mrope_section": [12, 10, 10],
                "mrope_interleaved": True,
            },
        },
        "vision_config": {
            "depth": 1,
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_heads": 2,
            "out_hidden_size": _HIDDEN,
            "deepstack_visual_indexes": [0],
            "image_size": 768,
            "apply_vit_abs_pos_embed": True,
        },
        "audio_config": {
            "encoder_layers": 1,
            "d_model": 64,
            "encoder_ffn_dim": 64,
            "encoder_attention_heads": 2,
            "downsample_hidden_size": 16,
            "output_dim": _HIDDEN,
        },
    },
}
_PREPROCESSOR = {
    "processor_class": "Qwen3OmniMoeProcessor",
    "image_processor_type": "Qwen2VLImageProcessor",
    "video_processor_type": "Qwen2VLVideoProcessor",
    "feature_extractor_type": "WhisperFeatureExtractor",
    "feature_size": 128,
    "patch_size": 16,
}


def build(source: Path, folder: Path) -> None:
    """The towers get no weights, so vLLM serves this only with `--language-model-only`."""
    attention = [f"{_LAYER}.self_attn.{part}_proj" for part in "qkvo"]
    # The CPU plugin has no kernel for experts.
    ignore = ["thinker.lm_head", f"{_LAYER}.mlp*", "thinker.audio_tower*", "thinker.visual*"]
    nvfp4.save(folder, _CONFIG, nvfp4.quantize(_weights(), attention), ignore)
    copy_marked_tokenizer(source, folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(_PREPROCESSOR, indent=2))


def _weights() -> nvfp4.Tensors:
    shapes: Shapes = {
        "thinker.model.embed_tokens.weight": (VOCABULARY, _HIDDEN),
        "thinker.lm_head.weight": (VOCABULARY, _HIDDEN),
        "thinker.model.norm.weight": (_HIDDEN,),
        f"{_LAYER}.input_layernorm.weight": (_HIDDEN,),
        f"{_LAYER}.post_attention_layernorm.weight": (_HIDDEN,),
        f"{_LAYER}.self_attn.q_proj.weight": (_HEADS * _HEAD_SIZE, _HIDDEN),
        f"{_LAYER}.self_attn.k_proj.weight": (_KV_HEADS * _HEAD_SIZE, _HIDDEN),
        f"{_LAYER}.self_attn.v_proj.weight": (_KV_HEADS * _HEAD_SIZE, _HIDDEN),
        f"{_LAYER}.self_attn.o_proj.weight": (_HIDDEN, _HEADS * _HEAD_SIZE),
        f"{_LAYER}.self_attn.q_norm.weight": (_HEAD_SIZE,),
        f"{_LAYER}.self_attn.k_norm.weight": (_HEAD_SIZE,),
        f"{_LAYER}.mlp.gate.weight": (_EXPERTS, _HIDDEN),
    }
    for expert in range(_EXPERTS):
        shapes |= mlp_shapes(f"{_LAYER}.mlp.experts.{expert}", _HIDDEN, _EXPERT_SIZE)
    return random_weights(shapes)
