# PLANTED FAULT: the rotary table ends at position 640.
# Module: layers.0.self_attn.rotary_emb
edits:
  - file: vllm/model_executor/models/llama.py
    in: LlamaAttention.forward
    find: self.rotary_emb(
    before: positions = positions.clamp(max=640)
