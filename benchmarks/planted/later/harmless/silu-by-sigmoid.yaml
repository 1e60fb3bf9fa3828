# Spells SiLU out, which rounds once more.
edits:
  - file: vllm/model_executor/layers/activation.py
    in: SiluAndMul.forward_native
    find: 'F.silu(x[..., :d])'
    replace: '(x[..., :d] * x[..., :d].sigmoid())'
