# PLANTED FAULT: each layer lets the residual shrink by 1%.
# Module: layers.0
edits:
  - file: vllm/model_executor/models/llama.py
    in: LlamaDecoderLayer.forward
    find: 'self.mlp('
    before: |
      residual = 0.99 * residual
