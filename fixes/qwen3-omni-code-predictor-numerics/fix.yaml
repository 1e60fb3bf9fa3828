summary: >-
  Qwen3-Omni's code predictor computes otherwise than the model was trained to, and long speech turns to noise.
links:
  - https://github.com/vllm-project/vllm-omni/issues/2286
  - https://github.com/vllm-project/vllm-omni/pull/2291
image: vllm/vllm-omni:v0.18.0
patch: edits.yaml

targets:
  - name: predictor
    hardware: {gpus: 0}
    suites: &probe
      - name: probe
        script: probe.py
        releases: {vllm-omni: "==0.18.0", transformers: ">=4.57,<5"}
        # 2^-8, the most that one rounding to BF16 can change a number.
        limits:
          logit_error: {max: 0.0039}
          rounding_error: {max: 0.0039}
    expect: &differs {failure: missed_limit, message: logit_error}

  - name: qwen3-omni-30b
    model: Qwen/Qwen3-Omni-30B-A3B-Instruct
    hardware: &two-gpus {gpus: 2, compute_capability: 8.0, memory_gib: 75}
    args: --omni
    suites:
      # A whole reply is one request, which has to end within the request timeout.
      - {name: speech, chat: true, concurrency: 8}
    expect: {failure: decayed}

  # Speech that ends long before the decay should lose nothing.
  - name: qwen3-omni-30b-control
    control: true
    model: Qwen/Qwen3-Omni-30B-A3B-Instruct
    hardware: *two-gpus
    args: --omni
    suites:
      - {name: speech, chat: true, concurrency: 8, seconds: 30}

  - name: predictor-on-cpu
    local: true
    image: local:vllm-omni-0.18.0
    suites: *probe
    expect: *differs
