"""A verdict from two outputs that lm-eval has already written."""

from twinrun.compare.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
