"""Targets as `fix.yaml` takes them, with only the keys that differ from the defaults."""

import shlex
import textwrap
from dataclasses import asdict
from typing import Any

import yaml

from twinrun.fixes.importing.files import Import
from twinrun.fixes.importing.sections import Imported
from twinrun.records.targets import Override, Target

_WIDTH = 100


def as_json(result: Import) -> dict[str, object]:
    return {
        "targets": [_fields(target) for target in result.targets],
        "left_out": [asdict(entry) for entry in result.left_out],
    }


def as_yaml(result: Import) -> str:
    entries = [_comments(file) + target_yaml(file.target) for file in result.files if file.target]
    return "targets:\n" + "\n".join(entries)


def target_yaml(target: Target) -> str:
    """One entry of the list under `targets`."""
    fields = _fields(target)
    # One string is easier to read, but a lone backslash in it would be taken for a continuation line.
    if target.args and Override.model_validate({"args": shlex.join(target.args)}).args == target.args:
        fields["args"] = shlex.join(target.args)
    return textwrap.indent(yaml.safe_dump([fields], sort_keys=False, width=_WIDTH), "  ")


def _fields(target: Target) -> dict[str, Any]:
    return target.model_dump(mode="json", exclude_defaults=True)


def _comments(file: Imported) -> str:
    lines = [f"From {file.file}", *(f"Left out: {entry.key}: {entry.reason}" for entry in file.left_out)]
    # A line break in a key would end the comment.
    return "".join(f"  # {''.join(c if c.isprintable() else ' ' for c in line)}\n" for line in lines)
