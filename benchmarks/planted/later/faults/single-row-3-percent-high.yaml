# PLANTED FAULT: the kernel for a single row gives 3% too much.
# Module: layers.0.self_attn.qkv_proj
edits:
  - file: vllm/model_executor/layers/quantization/modelopt.py
    in: ModelOptNvFp4LinearMethod.apply
    find: 'return self.kernel.apply_weights('
    before: |
      out = self.kernel.apply_weights(layer=layer, x=x, bias=bias)
      out = out * (1.03 if len(out) == 1 else 1)
      return out
