"""A vLLM plugin that serves dense NVFP4 layers on a CPU. It runs inside an arm, never in twinrun."""

import functools
import os


# vLLM may load its plugins several times in a process.
@functools.cache
def register() -> None:
    import torch
    from vllm.model_executor.kernels.linear import register_linear_kernel
    from vllm.model_executor.kernels.linear.nvfp4.emulation import EmulationNvFp4LinearKernel
    from vllm.model_executor.layers.quantization.utils import nvfp4_emulation_utils
    from vllm.platforms import PlatformEnum

    # Without hardware for it, a 16-bit product is several times slower, and sums in float32 all the same.
    widen = not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    # As Blackwell does. Otherwise only the weights have four bits, as on Hopper.
    four_bit_inputs = os.getenv("TWINRUN_W4A4") == "1"

    class TwinrunCpuNvFp4LinearKernel(EmulationNvFp4LinearKernel):  # type: ignore[misc]
        """Dequantizes once, with vLLM's own code so that a patch to it takes effect."""

        def process_weights_after_loading(self, layer: torch.nn.Module) -> None:
            super().process_weights_after_loading(layer)
            weight = nvfp4_emulation_utils.dequantize_to_dtype(
                layer.weight.data,
                layer.weight_scale.data,
                layer.weight_global_scale.data,
                layer.params_dtype,
                swizzle=False,
            )
            layer.dequantized_weight = weight.float() if widen else weight

        def apply_weights(
            self, layer: torch.nn.Module, x: torch.Tensor, bias: torch.Tensor | None = None
        ) -> torch.Tensor:
            weight = layer.dequantized_weight
            if four_bit_inputs:
                rows, scale = x.flatten(0, -2), layer.input_global_scale_inv
                x = nvfp4_emulation_utils.ref_nvfp4_quant_dequant(rows, scale, 16).view(x.shape)
            bias = None if bias is None else bias.to(weight.dtype)
            return torch.nn.functional.linear(x.to(weight.dtype), weight, bias).to(x.dtype)

    register_linear_kernel(TwinrunCpuNvFp4LinearKernel, PlatformEnum.CPU, "nvfp4")
    _keep_head_weights()


def _keep_head_weights() -> None:
    """On a CPU with BF16, vLLM repacks an excluded head and drops its weight, which `head_dtype` reads."""
    from vllm.model_executor.layers import utils
    from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

    dispatch = utils.dispatch_cpu_unquantized_gemm

    def keeping(layer: object, remove_weight: bool) -> None:
        dispatch(layer, remove_weight and not isinstance(layer, ParallelLMHead))

    utils.dispatch_cpu_unquantized_gemm = keeping
