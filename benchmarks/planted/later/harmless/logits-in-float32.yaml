# Hands the logits on in 32 bits.
edits:
  - file: vllm/model_executor/layers/logits_processor.py
    in: LogitsProcessor.forward
    find: 'if self.soft_cap is not None:'
    before: |
      logits = logits.float()
