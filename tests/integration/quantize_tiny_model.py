"""Save tiny random models as a real quantizer exports them. Runs in the quantizer's own environment."""

import copy
import sys
from pathlib import Path

import torch
import transformers

SIZES = {
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "tie_word_embeddings": False,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}


def model(kind, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **(EXPERTS if "moe" in kind else {}))
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)


def modelopt(output, scratch):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint

    mixed = copy.deepcopy(mtq.NVFP4_DEFAULT_CFG)
    mixed["quant_cfg"] += [
        {"quantizer_name": f"*self_attn*{part}_quantizer", "cfg": {"num_bits": (4, 3), "axis": None}}
        for part in ("weight", "input")
    ]
    for name, kind, recipe in [
        ("dense", "llama", mtq.NVFP4_DEFAULT_CFG),
        ("mlp-only", "llama", mtq.NVFP4_MLP_ONLY_CFG),
        ("weight-only", "llama", mtq.W4A16_NVFP4_CFG),
        ("mixed", "llama", mixed),
        ("experts", "qwen3_moe", mtq.NVFP4_DEFAULT_CFG),
        ("fp8", "llama", mtq.FP8_DEFAULT_CFG),
    ]:
        quantized = mtq.quantize(model(kind, scratch / name), recipe, lambda m: m(torch.arange(256)[None]))
        export_hf_checkpoint(quantized, export_dir=output / name)


def llmcompressor(output, scratch):
    from compressed_tensors.quantization import preset_name_to_scheme
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    mixed = {
        "attention": preset_name_to_scheme("FP8_DYNAMIC", ["re:.*self_attn.*_proj"]),
        "mlp": preset_name_to_scheme("NVFP4", ["re:.*mlp.*_proj"]),
    }
    linear = {"targets": "Linear", "ignore": ["lm_head", "re:.*mlp.gate$"]}
    for name, kind, recipe in [
        ("dense", "llama", {**linear, "scheme": "NVFP4"}),
        ("mlp-only", "llama", {**linear, "scheme": "NVFP4", "ignore": ["lm_head", "re:.*self_attn"]}),
        ("weight-only", "llama", {**linear, "scheme": "NVFP4A16"}),
        ("mixed", "llama", {"config_groups": mixed}),
        ("experts", "qwen3_moe", {**linear, "scheme": "NVFP4"}),
        ("fp8", "llama", {**linear, "scheme": "FP8_DYNAMIC"}),
    ]:
        quantized = oneshot(
            model=model(kind, scratch / name),
            processor=tokenizer(),
            dataset=torch.utils.data.DataLoader([{"input_ids": torch.arange(256)}]),
            recipe=QuantizationModifier(**recipe),
        )
        quantized.save_pretrained(output / name, save_compressed=True, max_shard_size="150KB")


def tokenizer():
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, unk_token="a"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="a")


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    {"modelopt": modelopt, "llmcompressor": llmcompressor}[sys.argv[1]](folder, folder / "unquantized")
