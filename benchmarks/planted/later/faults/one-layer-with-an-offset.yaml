# PLANTED FAULT: one layer adds a constant to each row, of about 4% of the row's size.
# Module: layers.9.mlp.down_proj
edits:
  - file: vllm/model_executor/layers/quantization/modelopt.py
    in: ModelOptNvFp4LinearMethod.apply
    find: 'return self.kernel.apply_weights('
    before: |
      out = self.kernel.apply_weights(layer=layer, x=x, bias=bias)
      return out + out.abs().mean(-1, keepdim=True) * (0.05 if ".9.mlp.down" in layer.prefix else 0)
