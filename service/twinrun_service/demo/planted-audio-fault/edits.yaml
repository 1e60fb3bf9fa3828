edits:
  - name: PLANTED FAULT, audio lost between chunks
    file: vllm/multimodal/audio.py
    in: split_audio
    find: i = split_point
    replace: i = split_point + 5 * sample_rate
