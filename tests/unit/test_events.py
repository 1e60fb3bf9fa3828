from types import SimpleNamespace

import pytest

from tests.records import a_run
from twinrun.runs.events import Counted, Events, RunEnded, Said, Waiting


def raising(error):
    def listener(event):
        raise error

    return listener


def test_a_listener_that_raises_costs_neither_the_run_nor_the_others(caplog):
    first, last = [], []
    events = Events(first.append, raising(OSError("its pipe is closed")), last.append)
    events.say("starting")
    events.count("gsm8k", 1, 2)
    assert first == last == [Said("starting"), Counted("gsm8k", 1, 2)]
    assert caplog.messages == ["a listener failed on Said", "a listener failed on Counted"]
    assert "its pipe is closed" in caplog.text


def test_an_interrupt_in_a_listener_still_stops_the_run():
    with pytest.raises(KeyboardInterrupt):
        Events(raising(KeyboardInterrupt())).say("starting")


def test_a_plain_progress_hears_what_it_can_show():
    shown = []
    events = Events.of(SimpleNamespace(say=shown.append, count=lambda *counted: shown.append(counted)))
    for event in (Said("a"), Waiting("b"), Counted("c", 1, 2), RunEnded(a_run())):
        events.emit(event)
    assert shown == ["a", "b", ("c", 1, 2)]
    assert Events.of(events) is events
