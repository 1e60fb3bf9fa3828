"""An arm's output on its way to the disk, where no secret may arrive."""

import os
import select
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from twinrun import redaction

_LONGEST_LINE = 256 * 1024
# Of a longer line this much is held back, since a secret may have begun in it.
_LONGEST_SECRET = 16 * 1024
_PIPE_BYTES = 1024 * 1024
_POLL_MS = 200


class Log:
    """Written in whole lines, since a chunk may end in the middle of a secret."""

    def __init__(self, path: Path, secrets: Iterable[str]) -> None:
        self.path = path
        self.is_cut = False
        """Whether the disk has refused some of it."""
        self._secrets = frozenset(secrets) | redaction.known() | redaction.own_secrets()
        self._pending = b""
        self._lock = threading.Lock()
        # Kept open: if a later try takes over the name, this one must not write into its file.
        self._file = path.open("wb", buffering=0)

    def add(self, chunk: bytes) -> None:
        with self._lock:
            data = self._pending + chunk
            end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            self._write(self.hidden(data[:end]))
            self._pending = data[end:]
            if len(self._pending) > _LONGEST_LINE:
                data = self.hidden(self._pending)
                self._write(data[:-_LONGEST_SECRET])
                self._pending = data[-_LONGEST_SECRET:]

    def replace(self, whole: bytes) -> None:
        """For a log that is cut or has ended. Written over the old, which a full disk may still allow."""
        with self._lock, suppress(OSError), self.path.open("r+b") as file:
            self._pending = b""
            file.write(self.hidden(whole))
            file.truncate()

    def read(self) -> bytes:
        with self._lock:
            return self.path.read_bytes() + self.hidden(self._pending)

    def close(self) -> None:
        with self._lock, self._file:
            self._write(self.hidden(self._pending))
            self._pending = b""

    def hidden(self, data: bytes) -> bytes:
        text = data.decode(errors="surrogateescape")
        return redaction.hide(text, self._secrets).encode(errors="surrogateescape")

    def _write(self, data: bytes) -> None:
        try:
            self.is_cut = self.is_cut or self._file.closed or self._file.write(data) != len(data)
        except OSError:
            self.is_cut = True


class Pipe:
    """Carries the output of a process and its children to a log."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self._outlet, self.inlet = os.pipe()
        os.set_blocking(self._outlet, False)
        self._lock, self._ended = threading.Lock(), threading.Event()

    def drain(self) -> None:
        """After this the log has all that was written before it."""
        with self._lock, suppress(BlockingIOError):
            if not self._ended.is_set():
                self.log.add(os.read(self._outlet, _PIPE_BYTES))

    @contextmanager
    def flowing(self) -> Iterator[None]:
        copier = threading.Thread(target=self._copy, daemon=True)
        copier.start()
        try:
            yield
        finally:
            self.drain()
            # A child that has left its process group may keep the pipe open, so its end is not waited for.
            self._ended.set()
            os.close(self.inlet)
            copier.join()
            os.close(self._outlet)
            self.log.close()

    def _copy(self) -> None:
        waiting = select.poll()
        waiting.register(self._outlet, select.POLLIN)
        while not self._ended.is_set():
            waiting.poll(_POLL_MS)
            self.drain()
