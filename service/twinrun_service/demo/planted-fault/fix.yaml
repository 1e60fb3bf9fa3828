summary: A PLANTED FAULT for the demo, and no fix. It makes every NVFP4 weight 10% too large.
image: local:vllm-0.29.0
patch: edits.yaml

targets:
  - name: smollm2
    local: true
    model: local:smollm2-135m-nvfp4
    # A float32 head is several times faster on a CPU that lacks BF16.
    args: >-
      --enforce-eager --max-model-len 2048 --hf-overrides '{"head_dtype": "float32"}'
    suites: [{name: replay, late_position: 256}, {name: logprobs, limit: 24, long_tokens: 256}]
  - name: smollm2-on-a-gpu
    image: installed
    # The smaller ones have shapes that Marlin does not take.
    model: local:smollm2-1.7b-nvfp4
    args: --max-model-len 4096 --max-num-seqs 64 --gpu-memory-utilization 0.05 --kv-cache-memory-bytes 2G
    suites: [replay, logprobs]
