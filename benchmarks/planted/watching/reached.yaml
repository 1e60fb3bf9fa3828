# Changes no bit: in a compiled module, a Triton kernel, a helper of it, a helper that it rules out, and the sampler.
edits:
  - file: vllm/model_executor/models/llama.py
    in: LlamaMLP.forward
    find: self.act_fn(x)
    replace: self.act_fn(x[:])
  - file: vllm/v1/attention/ops/triton_unified_attention.py
    in: kernel_unified_attention
    find: score_scale * tl.dot(Q, K)
    replace: tl.dot(Q, K) * score_scale
  - file: vllm/v1/attention/ops/triton_unified_attention.py
    in: _cast_kv_tile
    find: "KV_QUANT_MODE == 1"
    replace: "1 == KV_QUANT_MODE"
  - file: vllm/v1/attention/ops/triton_attention_helpers.py
    in: apply_softcap
    find: (p1 + p2)
    replace: (p2 + p1)
  - file: vllm/v1/sample/ops/topk_topp_sampler.py
    in: apply_top_k_top_p
    find: p is None and k is None
    replace: k is None and p is None
