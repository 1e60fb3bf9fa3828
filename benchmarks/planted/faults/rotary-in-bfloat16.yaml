# PLANTED FAULT: the angles of the rotary table are computed in bfloat16.
# Module: layers.0.self_attn.rotary_emb
edits:
  - file: vllm/model_executor/layers/rotary_embedding/base.py
    in: RotaryEmbeddingBase._compute_cos_sin_cache
    find: freqs =
    after: freqs = torch.outer(t.bfloat16(), inv_freq.bfloat16()).float()
