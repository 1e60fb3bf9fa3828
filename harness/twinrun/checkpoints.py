"""Turn a hub name or a folder into files on this machine, and name exactly which files they are."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from twinrun.errors import BadInput
from twinrun.text import typed_path

CONFIGS = ("config.json", "params.json")

_CHUNK_BYTES = 1024 * 1024

_LONGEST_NAME = 255


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    revision: str
    """The hub's commit, or `sha256:` and a hash of the folder's files."""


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


def fetch_checkpoint(name: str, revision: str | None, say: Callable[[str], None]) -> Checkpoint:
    if is_folder_name(name):
        if revision:
            raise BadInput(f"{name} is a folder, so it has no revision {revision}.")
        folder = checkpoint_folder(name)
        return Checkpoint(folder, fingerprint(folder))
    # Not at the top, since a node hashes a folder with the standard library alone.
    from twinrun import hub

    folder = hub.download(name, revision, say)
    return Checkpoint(folder, folder.name)


def files_of(folder: Path) -> list[Path]:
    """Without hidden ones, such as a clone's `.git`."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return sorted(p for p in paths if not any(part.startswith(".") for part in p.relative_to(folder).parts))


def fingerprint(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in files_of(folder):
        content = hashlib.sha256()
        try:
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    content.update(chunk)
        except OSError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
        digest.update(bytes(path.relative_to(folder)) + b"\0" + content.digest())
    return f"sha256:{digest.hexdigest()}"
