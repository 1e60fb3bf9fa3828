edits:
  - name: drop vLLM's norm and linear layers
    file: &predictor vllm_omni/model_executor/models/qwen3_omni/qwen3_omni_moe_code_predictor_mtp.py
    find: from vllm.model_executor.layers.layernorm import
    through: from vllm.model_executor.layers.linear import
    fingerprint: c0f28a590b0a
    delete: true

  - name: drop vLLM's rotary embedding
    file: *predictor
    find: from vllm.model_executor.layers.rotary_embedding import get_rope
    delete: true

  # These compute in float32, and this rotary embedding reads `rope_theta`.
  - name: use Qwen3-TTS's norm and rotary embedding
    file: *predictor
    find: from vllm_omni.platforms import
    before: |
      from vllm_omni.model_executor.models.qwen3_tts.qwen3_tts_code_predictor_vllm import (
          _RMSNorm as RMSNorm,
          _RotaryEmbedding,
          _rotate_half,
      )

  - name: separate the attention's projections
    file: *predictor
    in: Qwen3OmniCodePredictorAttention.__init__
    find: self.qkv_proj =
    through: get_rope(
    fingerprint: 0fc2795401c2
    replace: |
      self.q_proj = nn.Linear(self.hidden_size, self.q_size, bias=False)
      self.k_proj = nn.Linear(self.hidden_size, self.kv_size, bias=False)
      self.v_proj = nn.Linear(self.hidden_size, self.kv_size, bias=False)
      self.o_proj = nn.Linear(self.q_size, self.hidden_size, bias=False)
      self.rotary_emb = _RotaryEmbedding(cp_cfg)

  - name: attend with them
    file: *predictor
    in: Qwen3OmniCodePredictorAttention.forward
    find: qkv, _ =
    through: v = v.view(
    fingerprint: 66b0798c80ef
    replace: |
      by_head = (bsz, seq_len, -1, self.head_dim)
      q = self.q_norm(self.q_proj(hidden_states).view(by_head)).transpose(1, 2)
      k = self.k_norm(self.k_proj(hidden_states).view(by_head)).transpose(1, 2)
      v = self.v_proj(hidden_states).view(by_head).transpose(1, 2)
      cos, sin = (part.unsqueeze(1) for part in self.rotary_emb(v, position_ids))
      q, k = (part * cos + _rotate_half(part) * sin for part in (q, k))

  - name: take the output as a plain linear layer gives it
    file: *predictor
    in: Qwen3OmniCodePredictorAttention.forward
    find: output, _ = self.o_proj
    replace: output = self.o_proj

  - name: separate the MLP's projections
    file: *predictor
    in: Qwen3OmniCodePredictorMLP.__init__
    find: self.gate_up_proj =
    through: RowParallelLinear(
    fingerprint: 6cce6fd16af0
    replace: |
      self.gate_proj = nn.Linear(hidden_size, intermediate_size, bias=False)
      self.up_proj = nn.Linear(hidden_size, intermediate_size, bias=False)
      self.down_proj = nn.Linear(intermediate_size, hidden_size, bias=False)

  - name: compute the MLP with them
    file: *predictor
    in: Qwen3OmniCodePredictorMLP.forward
    find: gate_up, _ =
    through: return down
    fingerprint: 93807e688975
    replace: |
      gate = F.silu(self.gate_proj(hidden_states))
      return self.down_proj(gate * self.up_proj(hidden_states))

  # A fused epilogue rounds in other places than the reference does.
  - name: compile without epilogue fusion
    file: *predictor
    in: Qwen3OmniMoeTalkerCodePredictor._ensure_model_fwd
    find: mode="default"
    replace: 'options={"epilogue_fusion": False}'

  - name: say so in the log
    file: *predictor
    in: Qwen3OmniMoeTalkerCodePredictor._ensure_model_fwd
    find: '"code_predictor: torch.compile enabled (mode=default)"'
    replace: '"code_predictor: compiled without epilogue fusion"'
    optional: true

  - name: shape the positions by batch and sequence
    file: *predictor
    in: Qwen3OmniMoeTalkerCodePredictor.forward
    find: step_pos_ids =
    through: assert step_pos_ids
    fingerprint: 85f9b3624539
    replace: step_pos_ids = pos_ids[:seq_len].expand(bsz, seq_len)

  - name: load weights by name
    file: *predictor
    in: Qwen3OmniMoeTalkerCodePredictor.load_weights
    fingerprint: f60ac31f510f
    replace: |
      def load_weights(self, weights: list[tuple[str, torch.Tensor]]) -> set[str]:
          parameters = dict(self.named_parameters())
          loaded: set[str] = set()
          for name, tensor in weights:
              if (parameter := parameters.get(name)) is None:
                  continue
              # The embeddings are still vLLM's, and shard themselves.
              if hasattr(parameter, "weight_loader"):
                  parameter.weight_loader(parameter, tensor)
              else:
                  parameter.data.copy_(tensor)
              loaded.add(name)
          return loaded
