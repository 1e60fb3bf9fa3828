# Moves the experts' first scales by less than a 16-bit step, so that some weights round otherwise.
edits:
  - file: vllm/model_executor/layers/quantization/modelopt.py
    in: ModelOptNvFp4FusedMoE.process_weights_after_loading
    find: 'w13_weight_scale_2 = layer'
    before: |
      layer.w13_weight_scale_2.data *= 1 + 2**-11
