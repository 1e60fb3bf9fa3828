import math
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.records import DELTA, a_run
from twinrun.diagnosis import diagnose
from twinrun.records.bisections import Candidate
from twinrun.runs.bisection import MAX_SKIPPED, Bisection
from twinrun.runs.judgement import fail_alike

NOW = datetime(2026, 1, 2, tzinfo=UTC)


def run_with(verdict, *, loss=None, width=0.01, failure=None, line="", before=None):
    def arm(failure):
        diagnosis = {"cause": "code", "line": line} if failure else None
        return {"image": "i", "failure": failure, "diagnosis": diagnosis, "attempts": [{"number": 1}]}

    moved = {} if loss is None else {"delta": -loss, "low": -loss - width, "high": -loss + width}
    deltas = [DELTA.model_dump() | moved | {"verdict": verdict}] if moved else []
    target = dict(name="t", verdict=verdict, reason="Why.", evidence="", deltas=deltas)
    return a_run(targets=[target | {"arms": {"before": arm(before), "after": arm(failure)}}])


GOOD, BAD = run_with("no_harm", loss=0), run_with("regressed", loss=0.1)
UNSURE = run_with("undecided", loss=0.04, width=0.08)
DEAD = run_with("broke", failure="did_not_start", line="ImportError: no module x")


def search(runs):
    """`runs` has each image's run, or a pair of the usual run and the thorough one."""
    found = Bisection(id="b", created_at=NOW, candidates=[Candidate(image=str(n)) for n in range(len(runs))])
    while step := found.next_step():
        run = runs[step.position]
        found = found.with_run(step, run[step.thorough] if isinstance(run, tuple) else run)
    return found.concluded(NOW)


@given(st.integers(1, 60), st.integers(1, 60))
def test_it_takes_one_step_for_each_halving(good, bad):
    found = search([GOOD] * good + [BAD] * bad)
    assert (found.finding, found.first_bad, found.last_good) == ("found", str(good), str(good - 1))
    assert len(found.steps) <= 1 + math.ceil(math.log2(good + bad - 1))


@given(
    st.integers(1, 12),
    st.integers(1, 12),
    st.dictionaries(st.integers(1, 22), st.sampled_from([DEAD, UNSURE])),
)
def test_the_first_bad_image_is_always_a_suspect_and_named_only_when_alone(good, bad, odd):
    runs = [GOOD] * good + [BAD] * bad
    odd = {at: run for at, run in list(odd.items())[: MAX_SKIPPED - 1] if at < len(runs) - 1}
    found = search([odd.get(at, run) for at, run in enumerate(runs)])
    assert str(good) in found.suspects
    assert found.first_bad == (None if {good - 1, good} & odd.keys() else str(good))


def test_an_undecided_step_is_asked_again_with_more():
    found = search([GOOD, (UNSURE, BAD), BAD])
    assert [(step.position, step.thorough, step.outcome) for step in found.steps[1:]] == [
        (1, False, "undecided"),
        (1, True, "bad"),
    ]


def test_what_the_ends_needed_every_step_gets():
    assert [step.thorough for step in search([GOOD, GOOD, (UNSURE, BAD)]).steps] == [False, True, True]


def test_a_small_regression_on_the_way_is_not_the_fault():
    assert search([GOOD, run_with("regressed", loss=0.02), BAD]).first_bad == "2"


def test_no_harm_does_not_clear_an_image_of_a_fault_smaller_than_the_margin():
    tiny, open_to_it = (
        run_with("regressed", loss=0.005, width=0.002),
        run_with("no_harm", loss=0.002, width=0.004),
    )
    assert search([GOOD, open_to_it, tiny]).finding == "narrowed"


def test_when_the_fault_is_a_failure_only_the_same_failure_is_bad():
    other = run_with("broke", failure="did_not_start", line="KeyError: y")
    assert search([GOOD, BAD, DEAD, DEAD]).first_bad == "2"
    assert search([GOOD, other, DEAD]).suspects == ["1", "2"]


def test_two_errors_of_pythons_own_are_not_the_same_failure():
    one, other, again = (
        diagnose(f'Traceback (most recent call last):\n  File "a.py", line 1, in f\n{line}\n')
        for line in (
            "TypeError: f() takes 2 arguments",
            "AttributeError: no x",
            "TypeError: f() takes 3 arguments",
        )
    )
    assert one.signature == other.signature
    assert (fail_alike(one, other), fail_alike(one, again)) == (False, True)


def test_an_image_just_short_of_a_failure_is_not_called_good():
    assert search([GOOD, BAD, run_with("broke", failure="below_floor")]).finding == "narrowed"


@pytest.mark.parametrize(
    ("last", "finding"),
    [
        (GOOD, "not_reproduced"),
        (UNSURE, "undecided"),
        (run_with("error"), "error"),
        (run_with("fixed", before="crashed"), "error"),
        (a_run(targets=[], problem={"message": "No such image."}), "error"),
    ],
)
def test_without_a_bad_end_nothing_is_blamed(last, finding):
    found = search([GOOD, BAD, last])
    assert (found.finding, found.suspects, found.exit_code) == (finding, [], 3)


def test_it_gives_up_on_a_long_row_of_images_that_cannot_start():
    found = search([GOOD, *[DEAD] * 200, BAD])
    assert (found.finding, len(found.steps)) == ("narrowed", 1 + MAX_SKIPPED)
