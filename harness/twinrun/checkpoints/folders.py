"""A checkpoint's folder, and exactly which files it holds. Nodes run this too, with Python alone."""

import hashlib
import json
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from twinrun.errors import BadInput
from twinrun.files.text import typed_path

CONFIGS = ("config.json", "params.json")

_CHUNK_BYTES = 1024 * 1024

_LONGEST_NAME = 255
_SNAPSHOT = re.compile(r"(?:.*/)?models--(?:[^/]*--)?([^/]+)/snapshots/[^/]+")
# A download that is under way writes to its file all the time.
_ABANDONED_S = 3600


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    revision: str
    """The hub's commit, or `sha256:` and a hash of the folder's files."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    config: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)


def is_folder_name(name: str) -> bool:
    if any(len(part) > _LONGEST_NAME for part in os.fsencode(name).split(b"/")):
        raise BadInput(f"The checkpoint's name, {name[:40]}..., is too long.")
    return name.startswith(("/", ".", "~")) or name.count("/") > 1 or os.path.lexists(name)


def checkpoint_folder(name: str) -> Path:
    folder = typed_path(name).resolve()
    if not folder.is_dir():
        raise BadInput(f"The checkpoint folder {name} does not exist. Give a folder or a hub name.")
    if not any((folder / config).is_file() for config in CONFIGS):
        raise BadInput(f"{name} has no config.json, so it is not a checkpoint that vLLM can serve.")
    return folder


def config_of(folder: Path) -> dict[str, Any]:
    """Empty if it cannot be read, which is for the inspection or the server to report."""
    try:
        config = json.loads((folder / CONFIGS[0]).read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return config if isinstance(config, dict) else {}


def name_of(folder: Path) -> str:
    """The checkpoint's own name, where the hub's cache calls its folder by a commit."""
    snapshot = _SNAPSHOT.fullmatch(folder.as_posix())
    return snapshot[1] if snapshot else folder.name


def prune_unfinished(hub_cache: Path, dry_run: bool) -> list[int]:
    """Delete what killed downloads have left, and give each file's size."""
    sizes = []
    for path in hub_cache.glob("*/blobs/*.incomplete"):
        with suppress(FileNotFoundError):
            if (found := path.lstat()).st_mtime < time.time() - _ABANDONED_S:
                if not dry_run:
                    path.unlink()
                sizes.append(found.st_size)
    return sizes


def files_of(folder: Path) -> list[Path]:
    """Without hidden ones, such as a clone's `.git`."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return sorted(p for p in paths if not any(part.startswith(".") for part in p.relative_to(folder).parts))


def fingerprint(folder: Path) -> str:
    """Of a single file too."""
    digest = hashlib.sha256()
    for path in [folder] if folder.is_file() else files_of(folder):
        content = hashlib.sha256()
        try:
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    content.update(chunk)
        except OSError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
        digest.update(bytes(path.relative_to(folder)) + b"\0" + content.digest())
    return f"sha256:{digest.hexdigest()}"
