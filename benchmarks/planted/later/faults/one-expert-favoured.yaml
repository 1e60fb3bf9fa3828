# PLANTED FAULT: in one layer, the router's score of one expert is too high.
# Module: layers.5.block_sparse_moe
# Model: ibm-granite/granite-3.1-1b-a400m-instruct
edits:
  - file: vllm/model_executor/models/granitemoe.py
    in: GraniteMoeMoE.forward
    find: 'self.experts('
    before: |
      router_logits[:, 11] += 0.5 * (".5." in self.gate.prefix)
