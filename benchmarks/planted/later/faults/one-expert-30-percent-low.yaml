# PLANTED FAULT: in one layer, one expert gives 30% too little.
# Module: layers.9.block_sparse_moe.experts*
# Model: ibm-granite/granite-3.1-1b-a400m-instruct
edits:
  - file: vllm/model_executor/models/granitemoe.py
    in: GraniteMoeForCausalLM.load_weights
    find: 'loader ='
    before: |
      scale = torch.ones(self.config.num_local_experts, 1, 1)
      scale[3] = 0.7
      weights = ((n, (w * scale).to(w.dtype) if ".9.block_sparse_moe.output" in n else w) for n, w in weights)
