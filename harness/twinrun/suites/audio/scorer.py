"""Listen to clips on the spare cores, while the server makes more."""

import os
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from twinrun.suites.audio.listening import Judge, Listening, listen

# Each has its own copy of the models, since one Whisper decodes for one thread at a time.
_MOST_LISTENERS = 8
_HEED_EVERY_S = 1.0


@dataclass(frozen=True)
class Job:
    clip: Path
    text: str
    capped: bool
    seams: tuple[float, ...]


class Scorer:
    """A clip that both arms made alike is heard once."""

    def __init__(self, judge: Judge, another: Callable[[], Judge], language: str | None) -> None:
        self._another, self._language = another, language
        self._idle: queue.SimpleQueue[Judge] = queue.SimpleQueue()
        self._idle.put(judge)
        self._started: dict[Job, Future[Listening]] = {}

    @contextmanager
    def in_background(self) -> Iterator[Callable[[Job], None]]:
        """What has not begun by the end is left to `finish`, so that a cancelled run leaves no queue."""
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_LISTENERS))

        def start(job: Job) -> None:
            if job not in self._started or self._started[job].cancelled():
                self._started[job] = pool.submit(self._listen, job)

        try:
            yield start
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def finish(self, jobs: Sequence[Job], heed: Callable[[], None]) -> dict[Job, Listening]:
        with self.in_background() as start:
            for job in jobs:
                start(job)
            while wait([self._started[job] for job in jobs], _HEED_EVERY_S).not_done:
                heed()
        return {job: self._started[job].result() for job in jobs}

    def _listen(self, job: Job) -> Listening:
        try:
            judge = self._idle.get_nowait()
        except queue.Empty:
            judge = self._another()
        text = job.text.strip() or None
        try:
            return listen(
                job.clip, judge, text=text, language=self._language, capped=job.capped, seams=job.seams
            )
        finally:
            self._idle.put(judge)
