# PLANTED FAULT: every global scale is 2% too small.
# Module: layers.0.self_attn.qkv_proj
edits:
  - file: vllm/model_executor/layers/quantization/modelopt.py
    in: ModelOptNvFp4LinearMethod.process_weights_after_loading
    find: layer.weight_scale_2.max()
    replace: (0.98 * layer.weight_scale_2.max())
