# PLANTED FAULT: a tile that has a single row gets the row before it.
# Module: layers.0.mlp.down_proj
edits:
  - file: vllm/model_executor/layers/quantization/modelopt.py
    in: ModelOptNvFp4LinearMethod.apply
    find: 'return self.kernel.apply_weights('
    before: |
      out = self.kernel.apply_weights(layer=layer, x=x, bias=bias)
      if "down_proj" in layer.prefix and len(out) > 1 and len(out) % 128 == 1:
          out[-1] = out[-2]
      return out
