# PLANTED FAULT: with exactly 97 rows, the last one is lost.
# Module: layers.0.mlp
edits:
  - file: vllm/model_executor/models/llama.py
    in: LlamaMLP.forward
    find: 'return x'
    before: |
      if len(x) == 97:
          x[-1] = 0
