# PLANTED FAULT: the RMS norm finds its variance and its factor in float16.
# Module: layers.*layernorm
edits:
  - file: vllm/ir/ops/layernorm.py
    in: fused_add_rms_norm
    find: x_var =
    before: x = x.to(torch.float16)
