"""A stand-in for vLLM that starts at once and needs only the standard library."""

__version__ = "0.29.0+standin"
