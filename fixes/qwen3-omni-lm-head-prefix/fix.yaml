summary: >-
  Qwen3-Omni builds its output head with no name, so ModelOpt's exclusion list cannot match it,
  and a BF16 head is allocated as packed FP4.
links:
  - https://github.com/vllm-project/vllm-omni/issues/4528
image: vllm/vllm-openai:v0.29.0
patch: edits.yaml

targets:
  # The checkpoint of the report is private: give your own NVFP4 Qwen3-Omni with --model.
  - name: qwen3-omni-nvfp4
    hardware: {gpus: 1, compute_capability: 10.0}
    args: >-
      --trust-remote-code --max-model-len 32768 --max-num-batched-tokens 32768
      --gpu-memory-utilization 0.92 --block-size 128 --enable-prefix-caching
    suites:
      - loads
      - {name: gsm8k, chat: true, max_tokens: 1024, metric: "exact_match,flexible-extract"}
    expect: &head-is-packed
      failure: did_not_start
      message: The size of tensor a (1024) must match the size of tensor b (2048)

  - name: qwen3-30b-control
    control: true
    model: nvidia/Qwen3-30B-A3B-NVFP4
    hardware: {gpus: 1, compute_capability: 10.0}
    args: --max-model-len 4096
    suites: [gsm8k, logprobs]

  # One layer of random weights: it shows loading, not accuracy.
  - name: miniature
    local: true
    image: local:vllm-0.29.0
    model: local:qwen3-omni-mini-nvfp4
    args: --enforce-eager --max-model-len 2048 --language-model-only
    suites: [loads]
    expect: *head-is-packed

  - name: smollm2-control
    local: true
    control: true
    image: local:vllm-0.29.0
    model: local:smollm2-135m-nvfp4
    # A float32 head is several times faster on a CPU that lacks BF16.
    args: >-
      --enforce-eager --max-model-len 2048 --hf-overrides '{"head_dtype": "float32"}'
    suites:
      # The model is too weak for a score to show anything.
      - {name: word-problems, informational: true, limit: 8, fixed_shots: true, max_tokens: 96}
      # One request at a time, both arms round alike, and no further texts are needed to see past the noise.
      - {name: logprobs, limit: 24, long_tokens: 256, concurrency: 1}
