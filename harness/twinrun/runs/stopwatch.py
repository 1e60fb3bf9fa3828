"""Where a run's time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Literal

from twinrun.records.results import TimeSpent

Phase = Literal["queued", "preparing", "waiting", "starting", "asking", "stopping", "scoring", "other"]


class Stopwatch:
    """A second counts for the innermost phase alone, so the phases add up to the whole."""

    def __init__(self, queued_since: datetime | None = None) -> None:
        self.gpu_s = 0.0
        self._seconds: dict[Phase, float] = defaultdict(float)
        if queued_since:
            self._seconds["queued"] = max((datetime.now(UTC) - queued_since).total_seconds(), 0)
        self._phase: Phase = "other"
        self._since = time.monotonic()

    @contextmanager
    def __call__(self, phase: Phase) -> Iterator[None]:
        outer = self._turn_to(phase)
        try:
            yield
        finally:
            self._turn_to(outer)

    def reading(self) -> TimeSpent:
        self._turn_to(self._phase)
        phases = {f"{phase}_s": round(seconds, 2) for phase, seconds in self._seconds.items()}
        return TimeSpent(**phases, gpu_s=round(self.gpu_s, 2))

    def _turn_to(self, phase: Phase) -> Phase:
        now, was = time.monotonic(), self._phase
        self._seconds[was] += now - self._since
        self._phase, self._since = phase, now
        return was
