# Computes the angles of the rotary table more exactly.
edits:
  - file: vllm/model_executor/layers/rotary_embedding/base.py
    in: RotaryEmbeddingBase._compute_cos_sin_cache
    find: freqs =
    after: freqs = torch.outer(t.double(), inv_freq.double())
