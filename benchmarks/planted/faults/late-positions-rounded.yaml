# PLANTED FAULT: past 640, positions lose their lowest bit.
# Module: layers.0.self_attn.rotary_emb
edits:
  - file: vllm/model_executor/models/llama.py
    in: LlamaAttention.forward
    find: self.rotary_emb(
    before: positions = torch.where(positions > 640, positions & -2, positions)
