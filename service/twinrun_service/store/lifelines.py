"""A locked file, by which others on its machine can tell a killed process from a slow or suspended one.

It is in the temporary folder, since `home` may be on a network whose machines do not see each other's locks.
"""

import fcntl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def held(worker: str) -> Iterator[None]:
    with _file(worker).open("x") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
        finally:
            remove(worker)


def is_alive(worker: str) -> bool | None:
    """None if it cannot be told from here."""
    try:
        with _file(worker).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False


def remove(worker: str) -> None:
    with suppress(OSError):
        _file(worker).unlink()


def _file(worker: str) -> Path:
    return Path(tempfile.gettempdir(), f"twinrun-{worker}.alive")
