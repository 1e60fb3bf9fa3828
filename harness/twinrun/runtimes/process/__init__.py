"""Arms as processes of an installed vLLM."""
