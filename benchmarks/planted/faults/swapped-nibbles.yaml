# PLANTED FAULT: the two values of each byte change places.
# Module: layers.0.self_attn.qkv_proj
edits:
  - file: vllm/model_executor/layers/quantization/utils/nvfp4_emulation_utils.py
    in: break_fp4_bytes
    find: (low, high)
    replace: (high, low)
