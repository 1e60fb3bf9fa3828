# Applies the norm's weight before rounding.
edits:
  - file: vllm/ir/ops/layernorm.py
    in: fused_add_rms_norm
    find: 'x.to(weight.dtype) * weight'
    replace: 'x * weight.float()'
