edits:
  # The kernel writes only the real scales, and the multiplication reads the padding as well.
  - name: zero the padded scales
    file: vllm/_custom_ops.py
    one_of:
      - in: scaled_fp4_quant
        find: torch.empty((rounded_m,
        replace: torch.zeros((rounded_m,
      - in: create_fp4_scale_tensor
        find: torch.empty((rounded_m,
        replace: torch.zeros((rounded_m,

  # Padded scales are wider than these allow. Later releases no longer have them.
  - name: accept padded activation scales
    file: vllm/utils/flashinfer.py
    in: flashinfer_scaled_fp4_mm
    find: assert block_scale_a.shape[1] == a.shape[1] // 8
    delete: true
    optional: true

  - name: accept padded weight scales
    file: vllm/utils/flashinfer.py
    in: flashinfer_scaled_fp4_mm
    find: assert block_scale_b.shape[1] == b.shape[1] // 8
    delete: true
    optional: true
