# PLANTED FAULT, in a function that only a model with a soft cap on attention calls.
edits:
  - file: vllm/v1/attention/ops/triton_attention_helpers.py
    in: apply_softcap
    find: (p1 + p2)
    replace: (p1 + 2 * p2)
