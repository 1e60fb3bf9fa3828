"""A vLLM plugin that serves dense NVFP4 layers on a CPU. It runs inside an arm, never in twinrun."""

import functools


# vLLM may load its plugins several times in a process.
@functools.cache
def register() -> None:
    import torch
    from vllm.model_executor.kernels.linear import register_linear_kernel
    from vllm.model_executor.kernels.linear.nvfp4.emulation import EmulationNvFp4LinearKernel
    from vllm.model_executor.layers.quantization.utils import nvfp4_emulation_utils
    from vllm.platforms import PlatformEnum

    class TwinrunCpuNvFp4LinearKernel(EmulationNvFp4LinearKernel):  # type: ignore[misc]
        """Dequantizes once, with vLLM's own code so that a patch to it takes effect."""

        def process_weights_after_loading(self, layer: torch.nn.Module) -> None:
            super().process_weights_after_loading(layer)
            layer.dequantized_weight = nvfp4_emulation_utils.dequantize_to_dtype(
                layer.weight.data,
                layer.weight_scale.data,
                layer.weight_global_scale.data,
                layer.params_dtype,
                swizzle=False,
            )

        def apply_weights(
            self, layer: torch.nn.Module, x: torch.Tensor, bias: torch.Tensor | None = None
        ) -> torch.Tensor:
            return torch.nn.functional.linear(x, layer.dequantized_weight, bias)

    register_linear_kernel(TwinrunCpuNvFp4LinearKernel, PlatformEnum.CPU, "nvfp4")
