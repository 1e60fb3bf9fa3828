summary: >-
  The RADIO vision encoder never loads its layer scales, so after a dummy load and a refit they stay noise.
links:
  - https://github.com/NVIDIA-NeMo/RL/pull/3990
image: vllm/vllm-openai:v0.25.1
patch: edits.yaml

targets:
  # A server that loads its weights once cannot show this.
  - name: refit
    hardware: {gpus: 0}
    suites: &probe
      - name: probe
        script: probe.py
        releases: {vllm: "==0.25.1"}
        limits:
          # Both models should have the same weights, which leaves only float32 rounding.
          feature_error: {max: 0.00001}
          filled_scale_error: {max: 0}
          unloaded_scales: {max: 0}
          stored_scale_error: {max: 0}
    expect: &scales-are-noise {failure: missed_limit, message: feature_error}

  # It loads a RADIO encoder through the patched code. The questions are text only.
  - name: nemotron-nano-vl-control
    control: true
    model: nvidia/NVIDIA-Nemotron-Nano-12B-v2-VL-NVFP4-QAD
    hardware: {gpus: 1, compute_capability: 10.0}
    args: --trust-remote-code --max-model-len 32768 --max-num-seqs 64
    suites: [gsm8k, logprobs]

  - name: refit-on-cpu
    local: true
    image: local:vllm-0.25.1
    suites: *probe
    expect: *scales-are-noise
