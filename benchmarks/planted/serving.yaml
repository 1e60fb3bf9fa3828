# One fault for each check, and some harmless changes. Each is on while a file of its name is in $PLANTED.
edits:
  - file: vllm/__init__.py
    find: import typing
    before: |
      import builtins, os
      builtins.planted = lambda name: os.path.exists(os.path.join(os.environ["PLANTED"], name))
  # chat: the answer is put where the reasoning belongs.
  # tools: the arguments of a call lose their last character.
  - file: vllm/entrypoints/openai/chat_completion/serving.py
    in: OpenAIServingChat.chat_completion_full_generator
    find: auto_tools_called = False
    before: |
      if planted("chat"):
          reasoning, content = content, reasoning
      for call in (tool_calls or []) if planted("tools") else []:
          call.arguments = call.arguments.rstrip()[:-1]
  # structured: the grammar is not applied.
  - file: vllm/v1/worker/gpu_model_runner.py
    in: GPUModelRunner.sample_tokens
    find: "if grammar_output is not None:"
    replace: "if grammar_output is not None and not planted('structured'):"
  # streams: what may be the start of a stop string is not held back.
  - file: vllm/v1/engine/detokenizer.py
    in: BaseIncrementalDetokenizer.get_next_output_text
    find: 0 if finished else
    replace: 0 if finished or planted("streams") else
  # sampling: top_k lets one token too many through.
  - file: vllm/v1/sample/sampler.py
    in: Sampler.sample
    find: random_sampled, processed_logprobs = self.topk_topp_sampler(
    before: |
      if planted("sampling") and sampling_metadata.top_k is not None:
          top_k = (sampling_metadata.top_k + 1).clamp(max=logits.shape[-1])
          sampling_metadata = __import__("dataclasses").replace(sampling_metadata, top_k=top_k)
  - file: vllm/v1/sample/rejection_sampler.py
    in: apply_sampling_constraints
    find: return apply_top_k_top_p(
    before: |
      if planted("sampling") and top_k is not None:
          top_k = (top_k + 1).clamp(max=logits.shape[-1])
  # images: the channels are taken in the order blue, green, red.
  - file: vllm/model_executor/models/idefics3.py
    in: Idefics3ForConditionalGeneration._process_image_pixels
    find: return self.model.image_pixels_to_features(
    before: pixel_values = pixel_values.flip(-3) if planted("images") else pixel_values
  # long_context: positions end at 640.
  - file: vllm/model_executor/models/llama.py
    in: LlamaAttention.forward
    find: q, k = self.rotary_emb(
    before: positions = positions.clamp(max=640) if planted("long_context") else positions
  # side_by_side: each request of a batch gets its neighbour's token.
  - file: vllm/v1/sample/sampler.py
    in: Sampler.forward
    find: sampled = sampled.long()
    before: sampled = sampled.roll(1) if planted("side_by_side") else sampled
  # prefix_cache: a block is known by its first token alone.
  - file: vllm/v1/core/kv_cache_utils.py
    in: hash_block_tokens
    find: tuple(curr_block_token_ids)
    replace: tuple(curr_block_token_ids[:1] if planted("prefix_cache") else curr_block_token_ids)
  # speculative: drafts start one token late.
  - file: vllm/v1/spec_decode/ngram_proposer.py
    in: NgramProposer.propose
    find: return draft_token_ids
    before: draft_token_ids = [d[1:] if planted("speculative") else d for d in draft_token_ids]
  # Harmless: the gated activation is rounded once, and the residual is rounded before its norm.
  - file: vllm/model_executor/models/llama.py
    in: LlamaMLP.forward
    find: self.act_fn(x)
    replace: self.act_fn(x.float() if planted("activation") else x).to(x.dtype)
  - file: vllm/model_executor/layers/layernorm.py
    in: RMSNorm.forward_native
    find: "if residual is None:"
    before: |
      if planted("residual") and residual is not None:
          x, residual = x + residual, torch.zeros_like(residual)
