# PLANTED FAULT: each block of weights gets its neighbour's scale.
# Module: layers.0.self_attn.qkv_proj
edits:
  - file: vllm/model_executor/layers/quantization/utils/nvfp4_emulation_utils.py
    in: dequantize_to_dtype
    find: tensor_sf_dtype =
    after: tensor_sf_dtype = tensor_sf_dtype.roll(1, -1)
