# PLANTED FAULT: in one layer, 64 of the columns are 10% too small.
# Module: layers.7.mlp.gate_up_proj
edits:
  - file: vllm/model_executor/layers/quantization/modelopt.py
    in: ModelOptNvFp4LinearMethod.apply
    find: 'return self.kernel.apply_weights('
    before: |
      out = self.kernel.apply_weights(layer=layer, x=x, bias=bias)
      out[:, 128:192] *= 0.9 if ".7.mlp.gate_up" in layer.prefix else 1
      return out
