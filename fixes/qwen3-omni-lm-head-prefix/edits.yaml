edits:
  # An exclusion list is matched against layer names, so a head with no name is always quantized.
  - name: name the head
    file: vllm/model_executor/models/qwen3_omni_moe_thinker.py
    in: Qwen3MoeLLMForCausalLM.__init__
    find: ParallelLMHead(config.vocab_size, config.hidden_size, quant_config=quant_config)
    replace: |
      ParallelLMHead(
          config.vocab_size,
          config.hidden_size,
          quant_config=quant_config,
          prefix=maybe_prefix(prefix, "lm_head"),
      )
