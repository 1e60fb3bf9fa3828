summary: A change for the demo, and no fix. It computes the same in another way.
image: installed
patch: edits.yaml

targets:
  - name: smollm2-on-a-gpu
    image: installed
    # The smaller ones have shapes that Marlin does not take.
    model: local:smollm2-1.7b-nvfp4
    args: --max-model-len 4096 --max-num-seqs 64 --gpu-memory-utilization 0.05 --kv-cache-memory-bytes 2G
    suites: [replay, logprobs]
