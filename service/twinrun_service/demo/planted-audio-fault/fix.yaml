summary: >-
  A PLANTED FAULT for the demo, and no fix. Each chunk of a recording but the first loses its first five seconds.
image: local:vllm-0.29.0
patch: edits.yaml

targets:
  - name: whisper
    local: true
    model: openai/whisper-tiny
    revision: 169d4a4341b33bc18d8881c4b69c2e104e1cc0af
    # Half precision is slow on a CPU that lacks it.
    args: --enforce-eager --dtype float32
    suites: [{name: transcription, data: "local:readings", language: en}]
