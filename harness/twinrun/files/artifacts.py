"""Write files that other processes may read at any moment."""

import hashlib
import re
import secrets
import shutil
from pathlib import Path

from twinrun.errors import BadInput, NodeFault

# A level deeper than a target's logs, so that no target's name can be mistaken for it.
KEPT_FILES = "files/*/*"


def write_atomically(path: Path, data: bytes) -> None:
    """A reader finds the whole file or none, also when the disk fills up or the writer is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def keep_file(folder: Path, data: bytes | Path, suffix: str) -> str:
    """Where it now is, relative to the run's folder. It is named by its hash, so it is stored once."""
    if not re.fullmatch(r"(\.[A-Za-z0-9]{1,16}){1,2}", suffix):
        raise BadInput(f"An artifact's suffix looks like .json or .tar.gz, and {suffix!r} does not.")
    try:
        content = data.read_bytes() if isinstance(data, Path) else data
        digest = hashlib.sha256(content).hexdigest()
        name = f"files/{digest[:2]}/{digest}{suffix}"
        if not (folder / name).exists():
            write_atomically(folder / name, content)
    except OSError as error:
        raise NodeFault(f"Cannot store an artifact in {folder}: {error}.") from error
    return name


def share(source: Path, copy: Path) -> None:
    """Give another run the same file, which then outlives the pruning of the first."""
    if copy.exists() or not source.exists():
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    try:
        copy.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, copy)


def make_way(path: Path) -> None:
    """Rename what an interrupted try left at `path`. Its writer may only be paused, and write on."""
    if path.exists():
        names = (path.with_name(f"{path.stem}~{number}{path.suffix}") for number in range(1, 10**6))
        path.rename(next(name for name in names if not name.exists()))
