# PLANTED FAULT: once it is compiled, the activation is 5% too small.
# Module: compiled
edits:
  - file: vllm/model_executor/models/llama.py
    in: LlamaMLP.forward
    find: 'self.act_fn(x)'
    replace: 'self.act_fn(x) * (0.95 if torch.compiler.is_compiling() else 1)'
