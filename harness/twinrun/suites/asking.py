"""Keep several requests in flight."""

import itertools
import queue
import resource
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def allow_open_files() -> None:
    """Each request in flight is an open file, and a few runs at once pass the usual limit of 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS names no hard limit, and refuses to go without one.
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def concurrently(
    work: Callable[[_Item], _Result], items: Iterable[_Item], concurrency: int, *, then: int = 0
) -> Generator[_Result]:
    """Results in the order of the items. Closing the generator abandons what is in flight.

    With `then`, that many are in flight once the caller has gone on past the first `concurrency` results.
    In the order of finishing, the shortest answers would come first and make a sound arm look collapsed.
    The threads are daemons, since those of `concurrent.futures` are waited for when Python exits.
    """
    waiting: queue.SimpleQueue[tuple[int, _Item] | None] = queue.SimpleQueue()
    finished: queue.SimpleQueue[tuple[int, _Result] | BaseException] = queue.SimpleQueue()
    abandoned = threading.Event()
    fed = threads = turn = 0

    def worker() -> None:
        while (job := waiting.get()) and not abandoned.is_set():
            try:
                finished.put((job[0], work(job[1])))
            except BaseException as error:
                finished.put(error)

    def feed(count: int) -> int:
        batch = list(itertools.islice(rest, count))
        for job in batch:
            waiting.put(job)
        return len(batch)

    def widen(by: int) -> None:
        nonlocal fed, threads
        # Twice as many as are in flight, so that the server stays busy while the caller handles a result.
        fed += feed(2 * by)
        for _ in range(min(by, fed - turn - threads)):
            threading.Thread(target=worker, daemon=True).start()
            threads += 1

    rest = enumerate(items)
    early: dict[int, _Result] = {}
    try:
        widen(concurrency)
        while turn < fed:
            if turn == concurrency < then:
                widen(then - concurrency)
            while turn not in early:
                outcome = finished.get()
                if isinstance(outcome, BaseException):
                    raise outcome
                early[outcome[0]] = outcome[1]
                fed += feed(1)
            yield early.pop(turn)
            turn += 1
    finally:
        abandoned.set()
        for _ in range(threads):
            waiting.put(None)
