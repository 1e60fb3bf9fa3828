"""Read patches, and apply them to a package's files wholly or not at all."""

from twinrun.patches.application import Application, Status, apply_patch
from twinrun.patches.changes import ChangedCode, FileChange, changed_code
from twinrun.patches.folders import apply_to_folder, write_changes
from twinrun.patches.patch import Patch, parse_diff, parse_patch, read_patch, read_patch_text

__all__ = [
    "Application",
    "ChangedCode",
    "FileChange",
    "Patch",
    "Status",
    "apply_patch",
    "apply_to_folder",
    "changed_code",
    "parse_diff",
    "parse_patch",
    "read_patch",
    "read_patch_text",
    "write_changes",
]
