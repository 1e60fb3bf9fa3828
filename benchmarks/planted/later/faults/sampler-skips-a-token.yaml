# PLANTED FAULT: greedy sampling never picks one token.
edits:
  - file: vllm/v1/sample/sampler.py
    in: Sampler.greedy_sample
    find: 'return logits'
    before: |
      logits[:, 4000] = -1e4
