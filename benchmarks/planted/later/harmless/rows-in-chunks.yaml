# Multiplies 100 rows at a time.
edits:
  - file: vllm/model_executor/layers/quantization/modelopt.py
    in: ModelOptNvFp4LinearMethod.apply
    find: 'return self.kernel.apply_weights('
    before: |
      return torch.cat([self.kernel.apply_weights(layer, rows, bias) for rows in x.split(100)])
