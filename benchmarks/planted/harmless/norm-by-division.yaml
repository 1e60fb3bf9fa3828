# Divides by the root, where stock multiplies by its reciprocal.
edits:
  - file: vllm/ir/ops/layernorm.py
    in: fused_add_rms_norm
    find: x * torch.rsqrt(variance + epsilon)
    replace: x / torch.sqrt(variance + epsilon)
