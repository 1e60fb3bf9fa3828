"""vllm-omni's code predictor against the transformers one, on the same random BF16 weights."""

import json
import os
import tempfile
from types import SimpleNamespace
from unittest import mock

# Compiled code needs a compiler, and would differ from a GPU's in any case.
os.environ["TORCH_COMPILE_DISABLE"] = "1"

import torch
from transformers.models.qwen3_omni_moe import modeling_qwen3_omni_moe as reference_code
from transformers.models.qwen3_omni_moe.configuration_qwen3_omni_moe import (
    Qwen3OmniMoeTalkerCodePredictorConfig,
)
from vllm import distributed
from vllm.config import CompilationConfig, DeviceConfig, VllmConfig, set_current_vllm_config
from vllm_omni.model_executor.models.qwen3_omni import qwen3_omni_moe_code_predictor_mtp as tested_code

FRAMES = 8
# The real model's depth, head size and code groups, at a quarter of its width.
SIZES = {
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 5,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "num_code_groups": 16,
    "vocab_size": 2048,
}


def models(rope_theta):
    config = Qwen3OmniMoeTalkerCodePredictorConfig(**SIZES, rope_theta=rope_theta)
    config._attn_implementation = "sdpa"
    reference = reference_code.Qwen3OmniMoeTalkerCodePredictorModelForConditionalGeneration(config).eval()
    for name, weight in reference.named_parameters():
        # Norms start as ones, which would hide the order of their roundings.
        if "norm" in name:
            weight.uniform_(0.5, 1.5)
    talker = SimpleNamespace(hf_config=SimpleNamespace(code_predictor_config=config))
    tested = tested_code.Qwen3OmniMoeTalkerCodePredictor(
        vllm_config=SimpleNamespace(model_config=talker, quant_config=None)
    )
    tested.load_weights(reference.state_dict().items())
    return tested, reference


def compare(rope_theta):
    """The logits' relative error, and the share of steps with another likeliest code."""
    torch.manual_seed(0)
    tested, reference = models(rope_theta)
    logits = []
    for head in tested.lm_head:
        head.register_forward_hook(lambda _head, _inputs, output: logits.append(output.clone()))
    first_code = torch.zeros(FRAMES, 1, dtype=torch.long)
    _, embeddings = tested(first_code, *torch.randn(2, FRAMES, 1, SIZES["hidden_size"]))
    # The reference is given the codes that the tested one drew, so that one difference does not grow.
    expected = [
        reference(inputs_embeds=embeddings[:, :length].clone(), use_cache=False).logits[:, -1]
        for length in range(2, SIZES["num_code_groups"] + 1)
    ]
    got, wanted = torch.stack(logits).float(), torch.stack(expected).float()
    error = (got - wanted).norm() / wanted.norm()
    return error.item(), (got.argmax(-1) != wanted.argmax(-1)).float().mean().item()


def main():
    torch.set_default_dtype(torch.bfloat16)
    torch.set_grad_enabled(False)
    # vLLM's layers then run their PyTorch form, not a CUDA kernel.
    config = VllmConfig(
        device_config=DeviceConfig("cpu"), compilation_config=CompilationConfig(custom_ops=["none"])
    )
    platform = SimpleNamespace(supports_torch_inductor=lambda: True)
    with (
        tempfile.TemporaryDirectory() as folder,
        set_current_vllm_config(config),
        mock.patch.object(tested_code, "current_omni_platform", platform),
    ):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        distributed.init_distributed_environment(1, 0, f"file://{folder}/group", 0, "gloo")
        distributed.initialize_model_parallel()
        logit_error, changed_codes = compare(rope_theta=1_000_000)
        # Stock ignores `rope_theta` and takes 10,000. With that value, only rounding is left to differ.
        rounding_error, _ = compare(rope_theta=10_000)
    metrics = {"logit_error": logit_error, "changed_codes": changed_codes, "rounding_error": rounding_error}
    print(json.dumps({"metrics": metrics}))


if __name__ == "__main__":
    main()
