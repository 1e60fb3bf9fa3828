"""Tell the database, for as long as this process lives, that it does."""

import math
import secrets
import socket
import threading
import time
from contextlib import ExitStack, suppress
from typing import Self

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from twinrun_service.store import lifelines
from twinrun_service.store.workers import Workers

_RENEWALS_A_LEASE = 6


class Heartbeat:
    def __init__(self, engine: Engine, lease_s: float, *, takes_runs: bool) -> None:
        self.id = secrets.token_hex(8)
        self._workers, self._lease_s, self._takes_runs = Workers(engine), lease_s, takes_runs
        self._renewed_at = self._steady_since = -math.inf
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._stay, daemon=True)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if not self._takes_runs:
                stack.enter_context(lifelines.held(self.id))
            self._renew()
            self._thread.start()
            self._lifeline = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._thread.join()
        # If the database is away, the lease runs out by itself.
        with self._lifeline, suppress(SQLAlchemyError):
            self._workers.leave(self.id)

    @property
    def healthy(self) -> bool:
        return time.time() - self._renewed_at < self._lease_s / 2

    def drop_the_absent(self) -> None:
        """After an outage every lease has run out, so the others first get a whole one to come back."""
        self._workers.drop_dead_commands()
        if self.healthy and time.time() - self._steady_since > self._lease_s:
            self._workers.drop_expired()

    def _stay(self) -> None:
        while not self._leaving.wait(self._lease_s / _RENEWALS_A_LEASE):
            with suppress(SQLAlchemyError):
                self._renew()

    def _renew(self) -> None:
        self._workers.renew(self.id, socket.gethostname(), takes_runs=self._takes_runs, seconds=self._lease_s)
        # Not the monotonic clock, which stands still while a machine is suspended.
        if not self.healthy:
            self._steady_since = time.time()
        self._renewed_at = time.time()
