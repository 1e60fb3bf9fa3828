"""vLLM's FP4 quantization and multiplication at a padded shape, with only the two CUDA calls replaced."""

import json
from unittest import mock

import torch
from vllm import _custom_ops
from vllm.utils import flashinfer

BLOCK = 16
# Nemotron Nano's 15,680 over two GPUs makes 490 blocks. Scales come in tiles of 128 rows by 4 blocks.
ROWS, WIDTH = 5, 7840
SCALE = 0x38  # 1.0 in E4M3


def places():
    """Where each real scale lies among the bytes of the buffer, whose tiles here make one row."""
    row, block = torch.meshgrid(torch.arange(ROWS), torch.arange(WIDTH // BLOCK), indexing="ij")
    return (block // 4 * 512 + row % 32 * 16 + row // 32 * 4 + block % 4).flatten()


def quantization_kernel(values, _input, scales, _global_scale):
    """Like the CUDA kernel of this release, it writes the real scales and leaves the padding alone."""
    values.zero_()
    scales.view(torch.uint8).view(-1)[places()] = SCALE


def multiplication_is_refused(values, scales):
    with mock.patch.object(flashinfer, "flashinfer_mm_fp4", create=True) as kernel:
        try:
            flashinfer.flashinfer_scaled_fp4_mm(
                values, values, scales, scales, torch.tensor(1.0), torch.bfloat16, backend="cutlass"
            )
        except AssertionError:
            return True
    return not kernel.called


def main():
    # This makes `torch.empty` hand out dirty memory every time: integers have their largest value.
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = True
    activations = torch.ones(ROWS, WIDTH, dtype=torch.bfloat16)
    with mock.patch.object(torch.ops._C, "scaled_fp4_quant", quantization_kernel, create=True):
        values, scales = _custom_ops.scaled_fp4_quant(activations, torch.tensor(1.0))
    stored = scales.view(torch.uint8).flatten()
    padding = stored.index_fill(0, places(), 0)
    metrics = {
        "dirty_padding_bytes": int(padding.count_nonzero()),
        "lost_scales": int((stored[places()] != SCALE).sum()),
        "refused_multiplications": int(multiplication_is_refused(values, scales)),
    }
    print(json.dumps({"metrics": metrics}))


if __name__ == "__main__":
    main()
