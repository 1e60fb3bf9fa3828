# PLANTED FAULT: keys are rounded to 8 bits.
# Module: layers.0.self_attn
edits:
  - file: vllm/model_executor/models/llama.py
    in: LlamaAttention.forward
    find: 'self.attn('
    before: |
      k = k.to(torch.float8_e4m3fn).to(k.dtype)
