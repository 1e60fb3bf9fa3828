# PLANTED FAULT: the custom op around attention makes the queries 10% too large.
# Module: layers.0.self_attn.attn
edits:
  - file: vllm/model_executor/layers/attention/attention.py
    in: unified_attention_with_output
    find: 'self.impl.forward('
    before: |
      query = 1.1 * query
