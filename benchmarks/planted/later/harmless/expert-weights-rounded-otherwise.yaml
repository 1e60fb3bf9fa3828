# Rounds the experts' weights once more, which moves some by one step.
# Model: ibm-granite/granite-3.1-1b-a400m-instruct
edits:
  - file: vllm/model_executor/models/granitemoe.py
    in: GraniteMoeForCausalLM.load_weights
    find: 'loader ='
    before: |
      weights = ((n, w * 3 / 3 if "put_linear" in n else w) for n, w in weights)
