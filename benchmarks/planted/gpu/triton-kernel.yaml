# PLANTED FAULT: the Triton kernel makes attention's scores 10% too large.
# Module: layers.0.self_attn.attn
# Args: --attention-backend TRITON_ATTN
edits:
  - file: vllm/v1/attention/ops/triton_unified_attention.py
    in: kernel_unified_attention
    find: score_scale * tl.dot(Q, K)
    replace: 1.1 * score_scale * tl.dot(Q, K)
