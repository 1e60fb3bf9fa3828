"""Write files that other processes may read at any moment."""

import secrets
import shutil
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """A reader finds the whole file or none, also when the disk fills up or the writer is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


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
