# Norms the rounded sum, as vLLM's CUDA kernel does.
edits:
  - file: vllm/ir/ops/layernorm.py
    in: fused_add_rms_norm
    find: 'x_var ='
    before: |
      x = x_residual.float()
