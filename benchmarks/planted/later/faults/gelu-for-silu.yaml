# PLANTED FAULT: the activation is GELU.
# Module: layers.0.mlp.act_fn
edits:
  - file: vllm/model_executor/layers/activation.py
    in: SiluAndMul.forward_native
    find: 'F.silu('
    replace: 'F.gelu('
