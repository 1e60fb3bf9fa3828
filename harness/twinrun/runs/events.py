"""What happens in a run, told to whoever listens: the store, the terminal, a program."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from twinrun.records.results import RunResult, TargetResult
from twinrun.runs.workplace import Progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Said:
    message: str


@dataclass(frozen=True)
class Counted:
    label: str
    done: int
    total: int


@dataclass(frozen=True)
class Waiting:
    """For room on a node or in a scheduler's queue. The next event ends it."""

    message: str


@dataclass(frozen=True)
class TargetEnded:
    target: TargetResult


@dataclass(frozen=True)
class RunEnded:
    """Finished or cancelled, and stored."""

    run: RunResult


Event = Said | Counted | Waiting | TargetEnded | RunEnded
Listener = Callable[[Event], None]


class Events:
    """A `Progress` for any number of listeners. One that fails costs neither the run nor the others."""

    def __init__(self, *listeners: Listener) -> None:
        self._listeners = listeners

    @staticmethod
    def of(progress: Progress) -> "Events":
        return progress if isinstance(progress, Events) else Events(shown_on(progress))

    def emit(self, event: Event) -> None:
        for listener in self._listeners:
            try:
                listener(event)
            except Exception:
                logger.exception("a listener failed on %s", type(event).__name__)

    def say(self, message: str) -> None:
        self.emit(Said(message))

    def count(self, label: str, done: int, total: int) -> None:
        self.emit(Counted(label, done, total))


def shown_on(progress: Progress) -> Listener:
    def show(event: Event) -> None:
        match event:
            case Said(message) | Waiting(message):
                progress.say(message)
            case Counted(label, done, total):
                progress.count(label, done, total)

    return show
