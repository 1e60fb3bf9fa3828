"""The process runtime's working folders. Each is locked by its owner, so a killed run's can be told."""

import fcntl
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from twinrun.runtimes.process import tampering

_PREFIX = "arm-"
_LOCK = "owner.lock"
# A folder has no lock while it is being made, or if an older twinrun made it.
_UNLOCKED_S = 24 * 3600


@contextmanager
def folder(cache: Path) -> Iterator[Path]:
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=cache, ignore_cleanup_errors=True) as name:
        draft = Path(name, f".{_LOCK}")
        with draft.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            draft.rename(draft.with_name(_LOCK))
            yield Path(name)


def folders(cache: Path) -> list[Path]:
    return sorted(cache.glob(f"{_PREFIX}*"))


def clear_abandoned(cache: Path) -> int:
    """Remove the folders whose owner has died, and give their number."""
    abandoned = list(filter(_is_abandoned, folders(cache)))
    for each in abandoned:
        # Nobody has looked yet at what its arm changed.
        tampering.review(each, cache)
        shutil.rmtree(each, ignore_errors=True)
    return len(abandoned)


def _is_abandoned(path: Path) -> bool:
    with suppress(OSError):
        if not (path / _LOCK).exists():
            return time.time() - path.stat().st_mtime > _UNLOCKED_S
        with (path / _LOCK).open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False
