"""Things that are built once: their names, and the folders that hold them."""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from twinrun.errors import BadInput, NodeFault

Say = Callable[[str], None]
_Row = TypeVar("_Row")


def look_up(name: str, table: Mapping[str, _Row], kind: str) -> _Row:
    if name not in table:
        raise BadInput(f"There is no local {kind} named {name!r}. Choose one of: {', '.join(table)}.")
    return table[name]


def recipe_hash(*ingredients: object) -> str:
    return hashlib.sha256(repr(ingredients).encode()).hexdigest()[:12]


@contextmanager
def sole_builder(path: Path, say: Say) -> Iterator[None]:
    """Keep other processes from building the thing that `path` stands for."""
    lock = FileLock(path.with_name(f"{path.name}.lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            say(f"Waiting for another process that is building {path.name}")
            lock.acquire()
        yield
    except OSError as error:
        raise NodeFault(
            f"Cannot build {path}: {error}. Make room there, or set TWINRUN_CACHE to a writable folder."
        ) from error
    finally:
        lock.release()


def built(folder: Path, build: Callable[[Path], None], say: Say) -> Path:
    """Return `folder`, which appears whole or not at all; `build` fills an empty one elsewhere."""
    folder = folder.absolute()
    if folder.is_dir():
        return folder
    with sole_builder(folder, say):
        if not folder.is_dir():
            partial = folder.with_name(f"{folder.name}.partial")
            # A builder that was killed leaves this behind.
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                build(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder
