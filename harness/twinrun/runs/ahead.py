"""Ask after while stock is asked, where the two share no GPU.

The answers wait for after's own turn and are judged only then, so the order of a run's steps stays the same.
"""

import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

from twinrun.files.spool import Spool
from twinrun.records.samples import Sample
from twinrun.statistics import Ask
from twinrun.suites.base import Suite
from twinrun.suites.client import Client

_POLL_S = 0.1
# An arm that looks broken after so many answers is asked no more until its turn.
_FIRST_LOOK = 32


class Early:
    """One pass that is under way in a thread."""

    def __init__(
        self, suite: Suite, ask: Ask, client: Client, wait: Callable[[threading.Event], bool]
    ) -> None:
        """`wait` returns when the pass may begin, or with False if the event was set before that."""
        self.suite, self.ask, self.client = suite, ask, client.for_pass(ask.pass_number)
        self._kept, self._halt = Spool[Sample](), threading.Event()
        self._rest: Generator[Sample] | None = None
        self._error: Exception | None = None
        self.whole = False
        self.thread = threading.Thread(target=self._gather, args=[wait], daemon=True)
        self.thread.start()

    def samples(self, questions: Sequence[str], heed: Callable[[], None]) -> Generator[Sample]:
        """Those that have come, and then the rest."""
        self._halt.set()
        self.join(heed)
        with closing(self._rest or self.suite.ask(self.client, questions)) as rest:
            yield from self._kept
            if self._error:
                raise self._error
            yield from rest

    def join(self, heed: Callable[[], None]) -> None:
        while self.thread.is_alive():
            heed()
            self.thread.join(_POLL_S)

    def abandon(self) -> None:
        self._halt.set()

    def _gather(self, wait: Callable[[threading.Event], bool]) -> None:
        try:
            if not wait(self._halt):
                return
            self._rest = self.suite.ask(self.client, questions_of(self.suite, self.ask))
            for sample in self._rest:
                self._kept.append(sample)
                broken = len(self._kept) == _FIRST_LOOK and self.suite.failure(self._kept)
                if self._halt.is_set() or sample.error or broken:
                    return
            self.whole = True
        except Exception as error:
            self._error = error


class Ahead:
    """The early passes of one start, which are asked one after the other."""

    def __init__(self, client: Client) -> None:
        self.client, self._passes = client, list[Early]()

    def begin(self, suite: Suite, ask: Ask) -> None:
        if any((early.suite, early.ask) == (suite, ask) for early in self._passes):
            return
        last = self._passes[-1] if self._passes else None

        def wait(halt: threading.Event) -> bool:
            while (last and last.thread.is_alive()) or not self.client.healthy():
                if halt.wait(_POLL_S):
                    return False
            return (last is None or last.whole) and not halt.is_set()

        self._passes.append(Early(suite, ask, self.client, wait))

    def finish(self, heed: Callable[[], None]) -> None:
        for early in self._passes:
            early.join(heed)

    def take(self, suite: Suite, ask: Ask) -> Early | None:
        found = next((early for early in self._passes if (early.suite, early.ask) == (suite, ask)), None)
        self._passes = [early for early in self._passes if early is not found]
        return found

    def drop(self, suite: Suite | None = None) -> None:
        """All, or those of one suite."""
        for early in [early for early in self._passes if suite in (None, early.suite)]:
            early.abandon()
            self._passes.remove(early)


def questions_of(suite: Suite, ask: Ask) -> Sequence[str]:
    return suite.spare_questions[ask.added.start : ask.added.stop] if ask.added else suite.questions
