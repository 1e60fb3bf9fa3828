edits:
  - name: PLANTED FAULT, a wrong global scale
    file: vllm/model_executor/layers/quantization/modelopt.py
    in: ModelOptNvFp4LinearMethod.process_weights_after_loading
    find: layer.weight_scale_2.max()
    replace: (1.1 * layer.weight_scale_2.max())
