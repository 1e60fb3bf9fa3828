"""Ctrl-C: never lost, and held back for the moments in which it would leave a server behind."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# A CI job is cancelled with SIGTERM and a closed terminal sends SIGHUP; both clean up as Ctrl-C does.
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_interrupted = False


def interrupt_on_signals() -> None:
    sys.unraisablehook = _report_unless_interrupt
    for number in _SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _interrupt)


def heed_interrupt() -> None:
    """Python drops what is raised in a finalizer, so waits ask for it again."""
    cleaning_up = isinstance(sys.exception(), KeyboardInterrupt)
    if _interrupted and not cleaning_up and threading.current_thread() is threading.main_thread():
        raise KeyboardInterrupt


@contextmanager
def uninterrupted() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    handlers = {number: signal.signal(number, lambda got, _: received.append(got)) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for got in received:
            signal.raise_signal(got)


def _interrupt(*_: object) -> None:
    global _interrupted
    _interrupted = True
    raise KeyboardInterrupt


def _report_unless_interrupt(dropped: "sys.UnraisableHookArgs") -> None:
    if dropped.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(dropped)
