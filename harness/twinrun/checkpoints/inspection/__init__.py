"""Check an NVFP4 checkpoint from its headers and scales, with no GPU and without reading its weights."""

from twinrun.checkpoints.inspection.checks import inspect_checkpoint
from twinrun.checkpoints.inspection.findings import Finding, Inspection

__all__ = ["Finding", "Inspection", "inspect_checkpoint"]
