# PLANTED FAULT: attention's scores are 5% too large.
# Module: layers.0.self_attn.attn
edits:
  - file: vllm/model_executor/models/llama.py
    in: LlamaAttention.__init__
    find: 'self.head_dim**-0.5'
    replace: '1.05 * self.head_dim**-0.5'
