# PLANTED FAULT: in one layer, the third tile of 128 rows is 5% too small.
# Module: layers.20.self_attn.o_proj
edits:
  - file: vllm/model_executor/layers/quantization/modelopt.py
    in: ModelOptNvFp4LinearMethod.apply
    find: 'return self.kernel.apply_weights('
    before: |
      out = self.kernel.apply_weights(layer=layer, x=x, bias=bias)
      out[256:384] *= 0.95 if ".20.self_attn.o_" in layer.prefix else 1
      return out
