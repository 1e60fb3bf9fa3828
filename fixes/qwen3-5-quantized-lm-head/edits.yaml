edits:
  - name: let the head be quantized
    file: vllm/model_executor/models/qwen3_5.py
    in: Qwen3_5ForCausalLMBase.__init__
    find: &head config.hidden_size, prefix=maybe_prefix(prefix, "lm_head")
    replace: &quantized-head |
      config.hidden_size,
      quant_config=self.quant_config,
      prefix=maybe_prefix(prefix, "lm_head")

  - name: let the draft model's head be quantized
    file: vllm/model_executor/models/qwen3_5_mtp.py
    in: Qwen3_5MTP.__init__
    find: *head
    replace: *quantized-head

  # ModelOpt hands out its methods to linear layers only, and a head is an embedding.
  - name: import the head
    file: &modelopt vllm/model_executor/layers/quantization/modelopt.py
    find: from vllm.model_executor.parameter import
    before: from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

  - name: leave an excluded head unquantized
    file: *modelopt
    in: ModelOptQuantConfigBase.get_quant_method
    find: &excluded |
      isinstance(layer, LinearBase):
          return
    replace: &excluded-head |
      isinstance(layer, (LinearBase, ParallelLMHead)):
          return

  - name: quantize any other head
    file: *modelopt
    in: ModelOptQuantConfigBase.get_quant_method
    find: |
      isinstance(layer, LinearBase):
          quant_method
    replace: |
      isinstance(layer, (LinearBase, ParallelLMHead)):
          quant_method

  - name: leave an excluded head unquantized, in mixed precision
    file: *modelopt
    in: ModelOptMixedPrecisionConfig.get_quant_method
    find: *excluded
    replace: *excluded-head

  - name: quantize a listed head, in mixed precision
    file: *modelopt
    in: ModelOptMixedPrecisionConfig.get_quant_method
    find: |
      isinstance(layer, LinearBase):
          if
    replace: |
      isinstance(layer, (LinearBase, ParallelLMHead)):
          if

  - name: keep the type that kernels ask a layer for
    file: &embedding vllm/model_executor/layers/vocab_parallel_embedding.py
    in: VocabParallelEmbedding.__init__
    find: self.quant_method.create_weights(
    before: self.params_dtype = params_dtype

  - name: load a global scale that has no dimensions
    file: *embedding
    in: VocabParallelEmbedding.weight_loader
    find: assert param.data.shape == loaded_weight.shape
    before: |
      if loaded_weight.ndim == 0 and param.data.shape == (1,):
          loaded_weight = loaded_weight.unsqueeze(0)
