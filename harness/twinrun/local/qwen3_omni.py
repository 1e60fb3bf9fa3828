"""A one-layer Qwen3-Omni with random weights and SmolLM2's tokenizer. It shows loading, never accuracy."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np

from twinrun.local import nvfp4, smollm2

# The real model's, so that a shape error has the numbers that its users see.
_HIDDEN = 2048
_VOCABULARY = 49152
_HEADS, _KV_HEADS, _HEAD_SIZE = 4, 2, 64
_EXPERTS, _EXPERT_SIZE = 2, 64
_LAYER = "thinker.model.layers.0"

# Special tokens that SmolLM2 already has stand in for the media markers: text, then id.
_MARKERS = {
    "image_token": ("<repo_name>", 3),
    "audio_token": ("<reponame>", 4),
    "video_token": ("<file_sep>", 5),
    "vision_bos_token": ("<filename>", 6),
    "vision_eos_token": ("<gh_stars>", 7),
    "audio_bos_token": ("<issue_start>", 8),
    "audio_eos_token": ("<issue_comment>", 9),
}
_CONFIG = {
    "architectures": ["Qwen3OmniMoeForConditionalGeneration"],
    "model_type": "qwen3_omni_moe",
    "dtype": "bfloat16",
    "enable_audio_output": False,
    "thinker_config": {
        "image_token_id": _MARKERS["image_token"][1],
        "audio_token_id": _MARKERS["audio_token"][1],
        "video_token_id": _MARKERS["video_token"][1],
        "vision_start_token_id": _MARKERS["vision_bos_token"][1],
        "audio_start_token_id": _MARKERS["audio_bos_token"][1],
        "audio_end_token_id": _MARKERS["audio_eos_token"][1],
        "text_config": {
            "vocab_size": _VOCABULARY,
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
    nvfp4.save(folder, _CONFIG, nvfp4.quantize(_random_weights(), attention), ignore)
    smollm2.copy_tokenizer(source, folder)
    tokenizer = json.loads((source / "tokenizer_config.json").read_bytes())
    tokenizer["extra_special_tokens"] = {role: text for role, (text, _) in _MARKERS.items()}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer, indent=2))
    (folder / "preprocessor_config.json").write_text(json.dumps(_PREPROCESSOR, indent=2))


def _random_weights() -> nvfp4.Tensors:
    matrices = {
        "thinker.model.embed_tokens": (_VOCABULARY, _HIDDEN),
        "thinker.lm_head": (_VOCABULARY, _HIDDEN),
        f"{_LAYER}.self_attn.q_proj": (_HEADS * _HEAD_SIZE, _HIDDEN),
        f"{_LAYER}.self_attn.k_proj": (_KV_HEADS * _HEAD_SIZE, _HIDDEN),
        f"{_LAYER}.self_attn.v_proj": (_KV_HEADS * _HEAD_SIZE, _HIDDEN),
        f"{_LAYER}.self_attn.o_proj": (_HIDDEN, _HEADS * _HEAD_SIZE),
        f"{_LAYER}.mlp.gate": (_EXPERTS, _HIDDEN),
    }
    for expert in range(_EXPERTS):
        matrices[f"{_LAYER}.mlp.experts.{expert}.gate_proj"] = (_EXPERT_SIZE, _HIDDEN)
        matrices[f"{_LAYER}.mlp.experts.{expert}.up_proj"] = (_EXPERT_SIZE, _HIDDEN)
        matrices[f"{_LAYER}.mlp.experts.{expert}.down_proj"] = (_HIDDEN, _EXPERT_SIZE)
    norms = {
        "thinker.model.norm": _HIDDEN,
        f"{_LAYER}.input_layernorm": _HIDDEN,
        f"{_LAYER}.post_attention_layernorm": _HIDDEN,
        f"{_LAYER}.self_attn.q_norm": _HEAD_SIZE,
        f"{_LAYER}.self_attn.k_norm": _HEAD_SIZE,
    }
    random = np.random.default_rng(0)
    weights: nvfp4.Tensors = {name: np.ones(size) for name, size in norms.items()}
    weights |= {name: (random.random(shape, np.float32) - 0.5) / 16 for name, shape in matrices.items()}
    return {f"{name}.weight": weight.astype(ml_dtypes.bfloat16) for name, weight in weights.items()}
