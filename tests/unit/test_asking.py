import itertools
import threading

import pytest

from twinrun.suites.asking import concurrently


def test_a_slow_item_keeps_its_place_and_holds_up_no_other():
    last_done = threading.Event()

    def work(item):
        if item == 49:
            last_done.set()
        return item if item or last_done.wait(30) else None

    assert list(concurrently(work, range(50), 2)) == list(range(50))


def test_as_many_are_in_flight_as_were_asked_for():
    together = threading.Barrier(8, timeout=30)
    assert sorted(concurrently(lambda _: together.wait(), range(8), 8)) == list(range(8))


def test_more_are_in_flight_only_after_the_first_results_were_taken():
    together, items = threading.Barrier(8, timeout=30), iter(range(100))
    results = concurrently(lambda item: item < 12 or item > 19 or together.wait(), items, 2, then=8)
    assert len(list(results)) == 100

    items = itertools.count()
    results = concurrently(str, items, 1, then=50)
    assert next(results) == "0"
    results.close()
    assert next(items) == 3


def test_closing_abandons_the_rest():
    items = itertools.count()
    results = concurrently(str, items, 1)
    assert next(results) == "0"
    results.close()
    assert next(items) == 3


def test_a_bug_in_the_work_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(concurrently(lambda item: 1 / item, [1, 0], 2))
