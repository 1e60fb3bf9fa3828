# Finds the variance from the vector's norm.
edits:
  - file: vllm/ir/ops/layernorm.py
    in: fused_add_rms_norm
    find: 'x_var.pow(2).mean(dim=-1, keepdim=True)'
    replace: 'x_var.norm(dim=-1, keepdim=True) ** 2 / x_var.shape[-1]'
