# PLANTED FAULT: attention gives 5% too little, only for tokens being decoded.
# Module: layers.0.self_attn
edits:
  - file: vllm/model_executor/models/llama.py
    in: LlamaAttention.forward
    find: self.o_proj(
    before: |
      # A token that is being decoded has no neighbour of its own sequence in the batch.
      joined = torch.nn.functional.pad(positions.diff() == 1, (1, 1))
      decoding = ~(joined[:-1] | joined[1:])
      attn_output = torch.where(decoding[:, None], 0.95 * attn_output, attn_output)
