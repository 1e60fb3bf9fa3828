# PLANTED FAULT: the checkpoint's rotary base is ignored for the default of 10,000.
# Module: layers.0.self_attn.rotary_emb
edits:
  - file: vllm/model_executor/layers/rotary_embedding/base.py
    in: RotaryEmbeddingBase._compute_cos_sin_cache
    find: self._compute_inv_freq(self.base)
    replace: self._compute_inv_freq(10000.0)
