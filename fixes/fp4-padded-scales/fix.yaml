summary: >-
  FP4 activation scales are padded with uninitialized memory, and FlashInfer's wrapper refuses padded scales.
links:
  - https://github.com/vllm-project/vllm/pull/25947
image: vllm/vllm-openai:v0.11.0
patch: edits.yaml

targets:
  # Before Blackwell, activations are never quantized. Four or eight GPUs fail for other reasons.
  - name: nemotron-nano-9b-tp2
    model: nvidia/NVIDIA-Nemotron-Nano-9B-v2-NVFP4
    hardware: {gpus: 2, compute_capability: 10.0}
    args: >-
      --trust-remote-code --tensor-parallel-size 2 --max-model-len 4096 --max-num-seqs 64
      --mamba-ssm-cache-dtype float32
    suites:
      - loads
      # The floor is there to catch garbage.
      - {name: gsm8k, floor: 0.5}
    # The image has FlashInfer, whose wrapper refuses the padded scales in the first forward pass.
    expect: {failure: did_not_start}

  - name: qwen3-30b-control
    control: true
    model: NVFP4/Qwen3-30B-A3B-Instruct-2507-FP4
    hardware: {gpus: 1, compute_capability: 10.0}
    args: --max-model-len 4096
    suites: [gsm8k, logprobs]

  - name: padding-on-cpu
    local: true
    image: local:vllm-0.11.0
    suites:
      - name: probe
        script: probe.py
        releases: {vllm: "==0.11.0"}
        limits:
          dirty_padding_bytes: {max: 0}
          lost_scales: {max: 0}
          refused_multiplications: {max: 0}
    expect: {failure: missed_limit, message: dirty_padding_bytes}
