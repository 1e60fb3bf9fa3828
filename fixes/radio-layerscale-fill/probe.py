"""vLLM's RADIO encoder after a dummy load and a refit, against one that was loaded directly."""

import json
import os
import tempfile

import torch
from vllm import distributed
from vllm.config import CompilationConfig, DeviceConfig, VllmConfig, set_current_vllm_config
from vllm.model_executor.model_loader.weight_utils import initialize_single_dummy_weight
from vllm.model_executor.models.radio import RadioModel
from vllm.transformers_utils.configs.radio import RadioConfig

# Not the default of 1, so that a fill which ignores the configuration shows.
FACTOR = 0.5
STORED_SCALE = 0.25


def new_model():
    config = RadioConfig(
        "vit_small_patch16_224",
        image_size=64,
        cpe_max_size=64,
        initializer_factor=FACTOR,
        teachers=[{"name": "teacher"}],
    )
    return RadioModel(config, num_hidden_layers_override=2).eval()


def layer_scales(model):
    return {name: scale for name, scale in model.named_parameters() if name.endswith((".ls1", ".ls2"))}


def stored_name(name):
    return "radio_model." + name.replace("encoder.layers", "blocks")


def refit(checkpoint):
    """A model that started with `--load-format dummy`, and the names that it says it then loaded."""
    model = new_model()
    for weight in model.parameters():
        initialize_single_dummy_weight(weight)
    return model, model.load_weights(checkpoint.items())


def distance(model, value):
    return max((scale - value).abs().max().item() for scale in layer_scales(model).values())


def measure():
    direct = new_model()
    scales = layer_scales(direct)
    folded = {
        stored_name(name): torch.ones_like(weight) if "norm" in name else torch.randn_like(weight) / 20
        for name, weight in direct.named_parameters()
        if name not in scales
    }
    unfolded = folded | {stored_name(name): torch.full_like(scales[name], STORED_SCALE) for name in scales}
    direct.load_weights(folded.items())
    refitted, loaded = refit(folded)
    image = torch.randn(1, 3, 64, 64)
    got, wanted = refitted(image)[1], direct(image)[1]
    return {
        "feature_error": ((got - wanted).norm() / wanted.norm()).item(),
        "filled_scale_error": distance(refitted, FACTOR),
        "unloaded_scales": len(scales.keys() - loaded),
        "stored_scale_error": distance(refit(unfolded)[0], STORED_SCALE),
    }


def main():
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    # vLLM's layers then run their PyTorch form, not a CUDA kernel.
    config = VllmConfig(
        device_config=DeviceConfig("cpu"), compilation_config=CompilationConfig(custom_ops=["none"])
    )
    with tempfile.TemporaryDirectory() as folder, set_current_vllm_config(config):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        distributed.init_distributed_environment(1, 0, f"file://{folder}/group", 0, "gloo")
        distributed.initialize_model_parallel()
        metrics = measure()
    print(json.dumps({"metrics": metrics}))


if __name__ == "__main__":
    main()
