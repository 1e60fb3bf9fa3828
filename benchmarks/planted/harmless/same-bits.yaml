# Unpacks the same values by another route.
edits:
  - file: vllm/model_executor/layers/quantization/utils/nvfp4_emulation_utils.py
    in: break_fp4_bytes
    find: (a_flat & 0xF0) >> 4
    replace: a_flat // 16
