edits:
  - name: PLANTED FAULT, one wrong global scale
    file: vllm/model_executor/layers/quantization/modelopt.py
    in: ModelOptNvFp4LinearMethod.process_weights_after_loading
    find: layer.weight_scale_2.max()
    replace: '((0.99 if "13.mlp.down" in layer.prefix else 1) * layer.weight_scale_2.max())'
