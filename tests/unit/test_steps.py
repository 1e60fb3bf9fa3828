"""What a target does next, from written records."""

import pytest

from twinrun.records.failures import Diagnosis, Failure
from twinrun.records.results import ArmResult, Attempt
from twinrun.records.targets import Expect
from twinrun.runs.steps import Excuse, Record, Restate, Retry, Supersede, Turn, next_step


def failed(kind, cause, **more):
    return {"failure": kind, "diagnosis": Diagnosis(cause=cause, line=kind, **more)}


SOUND, SUPERSEDED = {}, {"superseded": True}
BUG, DEATH = failed("crashed", "code"), failed("crashed", "unknown")
FULL_DISK, COLLAPSE = failed("did_not_start", "infrastructure"), failed("collapsed", "unknown")
HANG = failed("failed_requests", "unknown", signature="hung")
DISTURBED = BUG | {"disturbed": True}


def arm(starts):
    last = starts[-1] if starts else {}
    counts = not (last.get("superseded") or last.get("excused"))
    failure = {key: last[key] for key in ("failure", "diagnosis") if key in last and counts}
    attempts = [Attempt(number=number, **start) for number, start in enumerate(starts, 1)]
    return ArmResult(image="i", attempts=attempts, **failure)


def step(before, after, **record):
    return next_step(Record(arm(before), arm(after), **record))


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([], [], Turn("before")),
        ([SOUND], [], Turn("after")),
        ([SOUND], [SOUND], None),
        ([BUG], [], Retry("before")),
        ([BUG, BUG], [], Turn("after")),
        ([FULL_DISK], [], Retry("before")),
        ([FULL_DISK, FULL_DISK], [], None),
        ([FULL_DISK, BUG], [], Retry("before")),
        ([SOUND], [BUG], None),
        ([SOUND], [COLLAPSE], None),
        ([SOUND], [DEATH], Retry("after")),
        ([SOUND], [DEATH, DEATH], None),
        ([SOUND], [HANG], Retry("after")),
        ([SOUND], [HANG, HANG], None),
        ([SOUND], [DISTURBED], Retry("after")),
        ([SOUND], [DISTURBED, BUG], None),
        ([DISTURBED, BUG], [], Retry("before")),
        ([SOUND, BUG], [SOUND], Excuse("before")),
        ([SUPERSEDED], [SOUND], Turn("before")),
        ([SUPERSEDED, SOUND], [SUPERSEDED], Turn("after")),
        ([SUPERSEDED, BUG, BUG], [SUPERSEDED], None),
    ],
)
def test_an_arm_is_started_until_its_record_tells_something(before, after, expected):
    assert step(before, after) == expected


def test_stock_need_not_repeat_the_failure_that_was_expected():
    assert step([BUG], [], expect=Expect(failure="crashed")) == Turn("after")
    assert step([DISTURBED], [], expect=Expect(failure="crashed")) == Retry("before")


@pytest.mark.parametrize(("restarts", "first"), [(True, "after"), (False, "before")])
def test_after_goes_first_where_that_may_save_stock_a_start(restarts, first):
    assert step([SOUND], [SOUND], due=["before", "after"], restarts=restarts) == Turn(first)


def test_a_stock_that_was_excused_is_not_started_again():
    assert step([SOUND, BUG | {"excused": True}], [SOUND], due=["before"]) is None


def test_the_reference_is_started_only_to_judge_a_cure():
    assert step([BUG, BUG], [SOUND], reference=arm([])) == Turn("reference")
    assert step([BUG, BUG], [SOUND], reference=arm([SOUND])) is None
    assert step([BUG, BUG], [BUG], reference=arm([])) is None
    assert step([SOUND], [SOUND], reference=arm([])) is None


def test_stored_answers_are_dropped_once_nothing_else_is_due():
    assert step([SOUND], [SOUND], unconfirmed=["before"], due=["after"]) == Turn("after")
    assert step([SOUND], [SOUND], unconfirmed=["before"]) == Supersede(["before"])


def test_a_collapse_is_held_against_the_stock_that_was_asked_afresh():
    afresh = [SUPERSEDED, SOUND]
    same = Failure(kind="collapsed", diagnosis=COLLAPSE["diagnosis"])
    other = Failure(kind="collapsed", diagnosis=Diagnosis(cause="unknown", line="in other figures"))
    assert step(afresh, [COLLAPSE], breakdown=same) is None
    assert step(afresh, [COLLAPSE], breakdown=other) == Restate(other)
    assert step(afresh, [COLLAPSE]) == Supersede(["after"])
    assert step(afresh, [COLLAPSE | SUPERSEDED, COLLAPSE]) is None
