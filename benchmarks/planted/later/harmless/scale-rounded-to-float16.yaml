# Keeps 11 bits of each global scale, as a kernel for 16-bit numbers does.
edits:
  - file: vllm/model_executor/layers/quantization/modelopt.py
    in: ModelOptNvFp4LinearMethod.process_weights_after_loading
    find: 'layer.weight_global_scale = '
    before: |
      fraction, exponent = torch.frexp(weight_global_scale)
      weight_global_scale = torch.ldexp(fraction.half().float(), exponent)
