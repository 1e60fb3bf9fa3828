# PLANTED FAULT: past position 900, attention gives 4% too little.
# Module: layers.0.self_attn
edits:
  - file: vllm/model_executor/models/llama.py
    in: LlamaAttention.forward
    find: 'self.o_proj('
    before: |
      attn_output = torch.where(positions[:, None] > 900, 0.96 * attn_output, attn_output)
