"""Put a run's progress where the API finds it, and notice when the run has to stop."""

import math
import threading
import time
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from twinrun.runs.workplace import Progress
from twinrun.runtimes.interrupts import heed_interrupt
from twinrun_service.errors import Superseded
from twinrun_service.store.claims import Claim

_EVERY_S = 1.0


class Reporter:
    def __init__(self, shown: Progress, stopping: threading.Event | None = None) -> None:
        self.claim: Claim | None = None
        """Set once the run is stored."""
        self._shown, self._stopping = shown, stopping
        self._unwritten: dict[str, object] | None = None
        self._asked_at = -math.inf

    def say(self, message: str) -> None:
        self._shown.say(message)
        self._unwritten, self._asked_at = {"message": message}, -math.inf
        self.heed()

    def count(self, label: str, done: int, total: int) -> None:
        self._shown.count(label, done, total)
        self._unwritten = {"message": label, "done": done, "total": total}
        self.heed()

    def heed(self) -> None:
        heed_interrupt()
        if self._stopping and self._stopping.is_set():
            raise Superseded
        if self.claim is None or time.monotonic() - self._asked_at < _EVERY_S:
            return
        progress, self._unwritten = self._unwritten, None
        # A database that is restarting should not cost a server that took minutes to start.
        with suppress(SQLAlchemyError):
            if progress:
                self.claim.note(progress=progress)
            else:
                self.claim.check()
        self._asked_at = time.monotonic()
