# Copies the queries and keys before they are rotated.
edits:
  - file: vllm/model_executor/models/llama.py
    in: LlamaAttention.forward
    find: 'self.rotary_emb('
    before: |
      q, k = q.contiguous(), k.contiguous()
