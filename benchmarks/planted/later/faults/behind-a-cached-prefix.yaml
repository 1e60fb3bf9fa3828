# PLANTED FAULT: attention gives 30% too little in a prompt that continues what is already in the cache.
# Module: layers.0.self_attn
edits:
  - file: vllm/model_executor/models/llama.py
    in: LlamaAttention.forward
    find: 'self.o_proj('
    before: |
      attn_output = attn_output * (1 - 0.3 * bool(len(positions) > 1 and positions[0] > 0 and (positions.diff() == 1).all()))
