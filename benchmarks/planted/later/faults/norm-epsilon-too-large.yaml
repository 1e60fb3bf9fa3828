# PLANTED FAULT: the first norm's epsilon is a hundred times too large.
# Module: layers.0.input_layernorm
edits:
  - file: vllm/ir/ops/layernorm.py
    in: rms_norm
    find: 'variance + epsilon'
    replace: 'variance + 100 * epsilon'
