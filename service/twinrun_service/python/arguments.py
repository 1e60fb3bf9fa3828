"""What a Python caller passes, as the API and a run want it."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from twinrun.errors import BadInput
from twinrun.files.text import printable, typed_path

Say = Callable[[str], object]

logger = logging.getLogger("twinrun")


@dataclass(frozen=True)
class Lines:
    """Progress, a line at a time. With nobody to tell, it is logged."""

    tell: Say | None

    def say(self, message: str) -> None:
        (self.tell or logger.info)(printable(message))

    def count(self, label: str, done: int, total: int) -> None:
        if done == total:
            self.say(f"{label}: {total} asked")


def split_patch_paths(keys: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The keys as plain values, less a `patch` or `before_patch` that names paths, and those paths by key."""
    rest, paths = _plain(keys), {}
    for key in ("patch", "before_patch"):
        given = keys.get(key, [])
        parts = given if isinstance(given, list | tuple) else [given]
        if parts and all(isinstance(part, os.PathLike) for part in parts):
            del rest[key]
            paths[key] = [str(typed_path(part)) for part in parts]
        elif any(isinstance(part, str) and "\n" not in part for part in parts):
            raise BadInput(f"{key}: a string is the text of a diff. Name a file with pathlib.Path.")
    return rest, paths


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    # Absolute, since `models/a` would be taken for a name on the hub.
    return str(typed_path(os.fspath(value)).absolute()) if isinstance(value, os.PathLike) else value
