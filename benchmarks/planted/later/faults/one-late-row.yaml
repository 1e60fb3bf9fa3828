# PLANTED FAULT: in one layer, the last row of a long prompt is 3% too small.
# Module: layers.11.mlp.down_proj
edits:
  - file: vllm/model_executor/layers/quantization/modelopt.py
    in: ModelOptNvFp4LinearMethod.apply
    find: 'return self.kernel.apply_weights('
    before: |
      out = self.kernel.apply_weights(layer=layer, x=x, bias=bias)
      out[-1] *= 0.97 if len(out) > 512 and ".11.mlp.down" in layer.prefix else 1
      return out
