summary: >-
  Qwen3.5 never quantizes its output head, so a ModelOpt checkpoint that stores a quantized one does not load.
links:
  - https://github.com/vllm-project/vllm/issues/44081
  - https://github.com/vllm-project/vllm/pull/42124
# v0.22.0
image: vllm/vllm-openai@sha256:0fec7ec5f3e6bc168e54899935fb0557da908a4832a1dbc88e2debcf2f889416
patch: edits.yaml

targets:
  - name: qwen3.6-35b-nvfp4
    model: nvidia/Qwen3.6-35B-A3B-NVFP4
    hardware: {gpus: 1, compute_capability: 10.0, memory_gib: 30}
    args: >-
      --trust-remote-code --max-model-len 131072 --max-num-seqs 1 --kv-cache-dtype fp8
      --generation-config vllm --gpu-memory-utilization 0.94 --max-num-batched-tokens 8192
      --quantization modelopt --enable-expert-parallel
      --default-chat-template-kwargs '{"enable_thinking":true,"preserve_thinking":true}'
      --speculative-config '{"method":"mtp","num_speculative_tokens":3,"moe_backend":"triton"}'
      --enable-auto-tool-choice --reasoning-parser qwen3 --tool-call-parser qwen3_xml
      --enable-chunked-prefill --enable-prefix-caching
    suites:
      - {name: loads, chat: true}
      # The server takes one request at a time, and thinks first. The floor is there to catch a garbled head.
      - name: gsm8k
        chat: true
        thinking: true
        concurrency: 1
        limit: 100
        max_tokens: 16384
        metric: exact_match,flexible-extract
        floor: 0.5
    expect:
      failure: did_not_start
      message: There is no module or parameter named 'lm_head.input_scale' in Qwen3_5MoeForCausalLM

  # The fix changes how ModelOpt treats every model's head. This one's is excluded.
  - name: qwen3-30b-control
    control: true
    model: nvidia/Qwen3-30B-A3B-NVFP4
    hardware: {gpus: 1, compute_capability: 10.0}
    args: --max-model-len 4096
    suites: [gsm8k, logprobs]

  # Two dense layers of random weights: it shows loading, not accuracy.
  - name: miniature
    local: true
    image: local:vllm-0.22.0
    model: local:qwen3-5-mini-nvfp4
    args: --enforce-eager --max-model-len 2048 --language-model-only
    suites: [loads]
    expect:
      failure: did_not_start
      message: There is no module or parameter named 'lm_head.input_scale' in Qwen3_5ForCausalLM

  - name: smollm2-control
    local: true
    control: true
    image: local:vllm-0.22.0
    model: local:smollm2-135m-nvfp4
    args: --enforce-eager --max-model-len 2048
    suites: [logprobs]
