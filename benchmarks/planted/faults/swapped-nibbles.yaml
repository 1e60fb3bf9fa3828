# PLANTED FAULT: the two values of each byte change places.
edits:
  - file: vllm/model_executor/layers/quantization/utils/nvfp4_emulation_utils.py
    in: break_fp4_bytes
    find: (low, high)
    replace: (high, low)
