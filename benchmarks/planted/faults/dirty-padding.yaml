# PLANTED FAULT: in the last, partial tile of 128 rows, the last block scale comes from leftover memory.
# Module: layers.0.self_attn.qkv_proj
edits:
  - file: vllm/model_executor/layers/quantization/utils/nvfp4_emulation_utils.py
    in: dequantize_to_dtype
    find: tensor_sf_dtype =
    after: |
      leftovers = torch.rand(m % 128, generator=torch.Generator().manual_seed(0))
      tensor_sf_dtype[m - m % 128 :, -1] = leftovers * 448 * global_scale
