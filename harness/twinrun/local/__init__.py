"""Real vLLM and real NVFP4 checkpoints for a machine with no GPU, made on demand and cached."""

PREFIX = "local:"
