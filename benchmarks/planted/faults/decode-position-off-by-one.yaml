# PLANTED FAULT: tokens being decoded are rotated for the next position.
# Module: layers.0.self_attn.rotary_emb
edits:
  - file: vllm/model_executor/models/llama.py
    in: LlamaAttention.forward
    find: self.rotary_emb(
    before: |
      # A token that is being decoded has no neighbour of its own sequence in the batch.
      joined = torch.nn.functional.pad(positions.diff() == 1, (1, 1))
      decoding = ~(joined[:-1] | joined[1:])
      positions = positions + decoding
