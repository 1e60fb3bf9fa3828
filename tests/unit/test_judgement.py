"""Records that contradict the verdict which they seem to call for."""

import pytest

from tests.records import DELTA
from twinrun.records.results import ArmResult, Arms, Attempt
from twinrun.records.targets import Target
from twinrun.runs.judgement import Findings, judge
from twinrun.runtimes.proof import Exercise

CRASH = {"failure": "crashed", "diagnosis": {"cause": "code", "line": "illegal memory access at 0x7f00"}}
OTHER_CRASH = {"failure": "crashed", "diagnosis": {"cause": "code", "line": "no attribute size"}}
NO_FILE = {"failure": "did_not_start", "diagnosis": {"cause": "config", "line": "no such plugin"}}
SLOW = {"failure": "did_not_start", "diagnosis": {"cause": "config", "signature": "start-timeout"}}


def arm(*starts):
    attempts = [Attempt(number=1, start_s=1, duration_s=100, **start) for start in starts]
    return ArmResult(image="i", status="failed" if starts[-1] else "sound", attempts=attempts, **starts[-1])


def verdict(before, after, expect=None, **findings):
    arms = Arms(before=arm(*before), after=arm(*after))
    return judge(Findings(Target(name="t", expect=expect), arms, **findings))[0]


@pytest.mark.parametrize(("earlier", "expected"), [(CRASH, "undecided"), (OTHER_CRASH, "broke")])
def test_a_crash_that_stock_had_too_is_not_the_patchs(earlier, expected):
    assert verdict([earlier, {}], [CRASH]) == expected


def test_a_slow_start_does_not_reproduce_a_bug():
    assert verdict([SLOW], [{}], expect={"failure": "did_not_start"}) == "not_reproduced"


@pytest.mark.parametrize(("imported", "expected"), [(False, "undecided"), (True, "fixed")])
def test_a_patch_that_was_never_loaded_fixed_nothing(imported, expected):
    exercise = Exercise(False, "", imported=imported)
    assert verdict([CRASH, CRASH], [{}], exercise=exercise, differ_by_patch_alone=True) == expected


@pytest.mark.parametrize(("higher_is_better", "expected"), [(True, "fixed"), (False, "still_broken")])
def test_the_reference_knows_which_way_is_better(higher_is_better, expected):
    rise = DELTA.model_copy(update=dict(low=0.8, high=0.95, margin=0.03, higher_is_better=higher_is_better))
    assert verdict([CRASH, CRASH], [{}], against_reference=[rise]) == expected


@pytest.mark.parametrize("shown", ["no_harm", "improved"])
def test_a_patch_that_may_not_have_run_does_not_pass(shown):
    arms = Arms(before=arm({}), after=arm({}))
    deltas = [DELTA.model_validate(DELTA.model_dump() | {"verdict": shown})]
    found, reason = judge(Findings(Target(name="t"), arms, deltas, exercise=Exercise(None, "Not known.")))
    assert (found, "Not known." in reason) == ("undecided", True)


@pytest.mark.parametrize("before", [SLOW, NO_FILE, CRASH])
def test_a_fault_of_the_set_up_does_not_leave_a_bug_standing(before):
    assert verdict([before, before], [NO_FILE]) == "error"


@pytest.mark.parametrize(
    ("signature", "slowest", "expected"),
    [("stalled", 0.4, "broke"), ("stalled", 0.6, "error"), ("hung", 0.6, "broke")],
)
def test_a_request_that_stock_barely_finishes_shows_no_deadlock(signature, slowest, expected):
    silent = {"failure": "failed_requests", "diagnosis": {"cause": "unknown", "signature": signature}}
    assert verdict([{}], [silent, silent], slowest_of_before=slowest) == expected


@pytest.mark.parametrize(("units", "warned"), [(["nats"], True), (["nats", "fraction"], False)])
def test_likelier_texts_alone_come_with_a_warning(units, warned):
    deltas = [DELTA.model_validate(DELTA.model_dump() | {"verdict": "improved", "unit": u}) for u in units]
    found, reason = judge(Findings(Target(name="t"), Arms(before=arm({}), after=arm({})), deltas))
    assert (found, "A fault can make texts likelier too" in reason) == ("improved", warned)
