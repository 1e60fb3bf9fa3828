# Computes the rotary frequencies from logarithms.
edits:
  - file: vllm/model_executor/layers/rotary_embedding/base.py
    in: RotaryEmbeddingBase._compute_inv_freq
    find: 'return inv_freq'
    before: |
      inv_freq = torch.exp(torch.arange(0, self.rotary_dim, 2) * -torch.tensor(base).float().log() / self.rotary_dim).float()
