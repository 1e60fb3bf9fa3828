"""Rewrite a Whisper checkpoint from Transformers' layout to CTranslate2's.

CTranslate2's own converter needs torch and transformers, several GB, to do this renaming.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import WhisperSpec
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

_Tensors = dict[str, NDArray[np.float16]]
_TIMESTAMP_S = 0.02


def convert(source: Path, folder: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    tensors = {
        name.removeprefix("model."): tensor.astype(np.float16)
        for path in sorted(source.glob("model*.safetensors"))
        if "fp32" not in path.name
        for name, tensor in load_file(path).items()
    }
    spec = WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )
    _set(spec.encoder.conv1, tensors, "encoder.conv1")
    _set(spec.encoder.conv2, tensors, "encoder.conv2")
    _set_stack(spec.encoder, tensors, "encoder")
    _set_stack(spec.decoder, tensors, "decoder")
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = tensors["decoder.embed_tokens.weight"]

    generation = json.loads((source / "generation_config.json").read_bytes())
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.alignment_heads = generation["alignment_heads"]
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())
    spec.register_vocabulary(_vocabulary(source, config["vocab_size"]))
    spec.validate()
    spec.optimize("float16")
    spec.save(str(folder))
    for name in ("tokenizer.json", "preprocessor_config.json"):
        shutil.copyfile(source / name, folder / name)


def _vocabulary(source: Path, size: int) -> list[str]:
    ids = Tokenizer.from_file(str(source / "tokenizer.json")).get_vocab()
    tokens = sorted(ids, key=ids.__getitem__)[:size]
    return tokens + [f"<|{step * _TIMESTAMP_S:.2f}|>" for step in range(size - len(tokens))]


def _set_stack(stack: Any, tensors: _Tensors, name: str) -> None:
    stack.position_encodings.encodings = tensors[f"{name}.embed_positions.weight"]
    _set_norm(stack.layer_norm, tensors, f"{name}.layer_norm")
    for number, layer in enumerate(stack.layer):
        prefix = f"{name}.layers.{number}"
        _set_attention(layer.self_attention, tensors, f"{prefix}.self_attn", ["q k v", "out"])
        if name == "decoder":
            _set_attention(layer.attention, tensors, f"{prefix}.encoder_attn", ["q", "k v", "out"])
        _set(layer.ffn.linear_0, tensors, f"{prefix}.fc1")
        _set(layer.ffn.linear_1, tensors, f"{prefix}.fc2")
        _set_norm(layer.ffn.layer_norm, tensors, f"{prefix}.final_layer_norm")


def _set_attention(attention: Any, tensors: _Tensors, name: str, fused: list[str]) -> None:
    for linear, parts in zip(attention.linear, fused, strict=True):
        _set(linear, tensors, *(f"{name}.{part}_proj" for part in parts.split()))
    _set_norm(attention.layer_norm, tensors, f"{name}_layer_norm")


def _set(layer: Any, tensors: _Tensors, *names: str) -> None:
    weights = [tensors[f"{name}.weight"] for name in names]
    layer.weight = np.concatenate(weights)
    # The keys' projection has no bias.
    none = np.zeros(len(weights[0]), np.float16)
    layer.bias = np.concatenate([tensors.get(f"{name}.bias", none) for name in names])


def _set_norm(norm: Any, tensors: _Tensors, name: str) -> None:
    norm.gamma, norm.beta = tensors[f"{name}.weight"], tensors[f"{name}.bias"]
