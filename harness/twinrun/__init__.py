"""Compare a stock and a patched vLLM on the same questions, and say what the patch did."""

from twinrun import moved

moved.install()
