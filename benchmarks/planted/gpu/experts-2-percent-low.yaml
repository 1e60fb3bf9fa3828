# PLANTED FAULT: every expert's last global scale is 2% too small.
# Module: layers.0.block_sparse_moe.experts*
edits:
  - file: vllm/model_executor/layers/quantization/modelopt.py
    in: ModelOptNvFp4FusedMoE.process_weights_after_loading
    find: 'w13_weight_scale_2 = layer'
    before: |
      layer.w2_weight_scale_2.data *= 0.98
