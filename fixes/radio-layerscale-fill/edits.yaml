edits:
  - name: load the layer scales that a checkpoint has
    file: vllm/model_executor/models/radio.py
    in: RadioModel.load_weights
    find: |
      if suffix in {"ls1", "ls2"} or suffix.startswith(("ls1.", "ls2.")):
          continue
    delete: true
    optional: true

  # Forks reshape the loop above, so this relies on nothing but the return.
  - name: fill the layer scales that it lacks
    file: vllm/model_executor/models/radio.py
    in: RadioModel.load_weights
    find: return loaded_params
    before: |
      # A folded checkpoint has no layer scales, and a dummy load leaves noise in them.
      for scale_name, scale in self.named_parameters():
          if scale_name.endswith((".ls1", ".ls2")) and scale_name not in loaded_params:
              scale.data.fill_(getattr(self.config, "initializer_factor", 1.0))
              loaded_params.add(scale_name)
