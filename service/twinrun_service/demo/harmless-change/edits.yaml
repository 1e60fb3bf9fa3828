edits:
  - name: the same three views by another route
    file: vllm/model_executor/models/llama.py
    in: LlamaAttention.forward
    find: 'qkv.split([self.q_size, self.kv_size, self.kv_size], dim=-1)'
    replace: 'qkv.tensor_split([self.q_size, self.q_size + self.kv_size], -1)'
