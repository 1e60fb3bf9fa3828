# Applies the two scales one after the other, which rounds otherwise.
edits:
  - file: vllm/model_executor/layers/quantization/utils/nvfp4_emulation_utils.py
    in: dequantize_to_dtype
    find: tensor_f32 * tensor_sf_dtype.unsqueeze(-1)
    replace: tensor_f32 * tensor_sf.float().unsqueeze(-1) * global_scale
