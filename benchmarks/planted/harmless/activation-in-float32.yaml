# Rounds the gated activation once and not twice.
edits:
  - file: vllm/model_executor/models/llama.py
    in: LlamaMLP.forward
    find: self.act_fn(x)
    replace: self.act_fn(x.float()).to(x.dtype)
