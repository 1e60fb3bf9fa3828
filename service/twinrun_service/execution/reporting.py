"""Put a run's progress where the API finds it, and notice when the run has to stop."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from twinrun.runs.events import Counted, Event, Events, Listener, Said, Waiting, shown_on
from twinrun.runs.workplace import Progress
from twinrun.runtimes.interrupts import heed_interrupt
from twinrun_service.errors import Superseded
from twinrun_service.store.claims import Claim

_EVERY_S = 1.0


class Reporter(Events):
    """Telling never raises. Only `heed` stops a run."""

    def __init__(
        self, shown: Progress, stopping: threading.Event | None = None, listeners: Sequence[Listener] = ()
    ) -> None:
        super().__init__(shown_on(shown), self._store, *listeners)
        self.claim: Claim | None = None
        """Set once the run is stored."""
        self._stopping = stopping
        self._stored_at = self._checked_at = -math.inf

    def heed(self) -> None:
        heed_interrupt()
        if self._stopping and self._stopping.is_set():
            raise Superseded
        if self.claim and time.monotonic() - self._checked_at >= _EVERY_S:
            # A database that is restarting should not cost a server that took minutes to start.
            with suppress(SQLAlchemyError):
                self.claim.check()
            self._checked_at = time.monotonic()

    def _store(self, event: Event) -> None:
        progress: dict[str, object]
        match event:
            case Said(message):
                progress = {"message": message}
            case Waiting(message):
                progress = {"message": message, "waiting": True}
            case Counted(label, done, total) if not done or time.monotonic() - self._stored_at >= _EVERY_S:
                progress = {"message": label, "done": done, "total": total}
            case _:
                return
        try:
            with suppress(SQLAlchemyError):
                if self.claim:
                    self.claim.note(progress=progress)
        except Superseded:
            self._checked_at = -math.inf
        self._stored_at = time.monotonic()
