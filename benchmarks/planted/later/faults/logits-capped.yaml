# PLANTED FAULT: logits get a soft cap of 50 that this model does not have.
# Module: logits_processor
edits:
  - file: vllm/model_executor/layers/logits_processor.py
    in: LogitsProcessor.forward
    find: 'if self.soft_cap is not None:'
    before: |
      logits = 50 * torch.tanh(logits / 50)
