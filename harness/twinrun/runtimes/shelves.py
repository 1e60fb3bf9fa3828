"""Shelves as folders of a disk that twinrun sees, where nothing can forbid a write.

An arm that may write seals the shelf when it ends. A shelf that differs from its seal is emptied.
"""

import fcntl
import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock

from twinrun.errors import NodeFault, ProofFailed
from twinrun.files.artifacts import write_atomically
from twinrun.runtimes.base import Shelf

_FILES, _SEAL, _WRITERS, _GUARD = "files", "seal.json", "writers.lock", ".lock"

_Stamps = dict[str, list[int]]


@contextmanager
def opened(shelves: Path, shelf: Shelf) -> Iterator[Path]:
    """To be left after the arm has ended. Raises ProofFailed if it changed a shelf that it may only read."""
    home = shelves / shelf.name
    with ExitStack() as stack:
        with _guarded(shelves):
            (home / _FILES).mkdir(parents=True, exist_ok=True)
            (home / _WRITERS).touch()
            # What a killed run left is half written, or was never checked.
            if _unsealed(home):
                _empty(home)
            sealed = _seal(home)
            if shelf.writable:
                fcntl.flock(stack.enter_context((home / _WRITERS).open("r+")), fcntl.LOCK_SH)
        try:
            yield home / _FILES
        finally:
            with _guarded(shelves):
                changed = _put_away(home, shelf, sealed)
    if changed:
        raise ProofFailed(
            f"{home / _FILES / changed[0]} changed while an arm ran that may only read it. "
            "Stock keeps its recordings there, so no verdict can rest on them. They have been deleted."
        )


def prune(shelves: Path, unused_since: datetime, *, dry_run: bool) -> list[str]:
    """Delete those that no arm has used since then, and give their names."""
    if not shelves.is_dir():
        return []
    with _guarded(shelves):
        marks = [
            mark for mark in shelves.glob(f"*/{_WRITERS}") if mark.stat().st_mtime < unused_since.timestamp()
        ]
        old = sorted(mark.parent for mark in marks if not _has_a_writer(mark.parent))
        for home in [] if dry_run else old:
            shutil.rmtree(home)
    return [home.name for home in old]


@contextmanager
def _guarded(shelves: Path) -> Iterator[None]:
    try:
        with FileLock(shelves / _GUARD):
            yield
    except OSError as error:
        raise NodeFault(f"Cannot use {error.filename or shelves}: {error.strerror}.") from error


def _put_away(home: Path, shelf: Shelf, sealed: _Stamps) -> list[str]:
    now = _stamps(home)
    if shelf.writable:
        write_atomically(home / _SEAL, json.dumps(now).encode())
        return []
    # The stock arm of another run may have added and deleted files meanwhile.
    changed = sorted(
        {name for name in sealed if now.get(name, sealed[name]) != sealed[name]} | _unsealed(home)
    )
    if changed:
        _empty(home)
    return changed


def _unsealed(home: Path) -> set[str]:
    if _has_a_writer(home):
        return set()
    sealed, now = _seal(home), _stamps(home)
    return {name for name in {*sealed, *now} if sealed.get(name) != now.get(name)}


def _has_a_writer(home: Path) -> bool:
    try:
        with (home / _WRITERS).open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError) as error:
        return isinstance(error, BlockingIOError)
    return False


def _seal(home: Path) -> _Stamps:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads((home / _SEAL).read_bytes()))
    return {}


def _stamps(home: Path) -> _Stamps:
    stamps = {}
    for path in (home / _FILES).rglob("*"):
        with suppress(FileNotFoundError):
            if path.is_symlink() or not path.is_dir():
                found = path.lstat()
                name = str(path.relative_to(home / _FILES))
                stamps[name] = [found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns]
    return stamps


def _empty(home: Path) -> None:
    (home / _SEAL).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(home / _FILES)
    (home / _FILES).mkdir(parents=True)
