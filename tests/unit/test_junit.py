from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.records import DELTA, a_run
from twinrun.records.verdicts import Verdict
from twinrun.reports import junit

# What a CI system shows for each exit code.
SHOWN = {0: "system-out", 1: "failure", 3: "error"}


def suite_of(run):
    [suite] = fromstring(junit.report(run, "/logs").encode())
    return suite


def ending_as(verdict):
    return a_run().targets[0].model_copy(update={"verdict": verdict})


@pytest.mark.parametrize("verdict", Verdict)
def test_a_case_passes_only_when_the_exit_code_is_0(verdict):
    of_a_run = suite_of(a_run(verdict=verdict, targets=[ending_as(verdict)]))
    [of_a_comparison] = fromstring(junit.comparison(verdict, [DELTA], []))
    for suite in (of_a_run, of_a_comparison):
        [[outcome]] = suite.iter("testcase")
        assert outcome.tag == SHOWN[verdict.exit_code]
        assert "89.00% to 87.00%" in outcome.text
        counts = [int(suite.get(name)) for name in ("tests", "failures", "errors")]
        assert counts == [1, verdict.exit_code == 1, verdict.exit_code == 3]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"status": "cancelled", "verdict": None}, "error: The run is cancelled."),
        ({"status": "running", "verdict": None}, "error: The run is running."),
        ({"verdict": "error", "problem": {"message": "The disk is full."}}, "error: The disk is full."),
    ],
)
def test_targets_that_passed_do_not_pass_a_run_that_was_cut_short(changes, said):
    suite = suite_of(a_run(targets=[ending_as(Verdict.NO_HARM)], **changes))
    assert [error.get("message") for error in suite.iter("error")] == [said]


@given(st.text())
@example('</failure>]]><skipped/>"\0\x1b[31m\uffff')
def test_any_text_stays_text(text):
    suite = suite_of(a_run(text=text))
    assert [[part.tag for part in case] for case in suite.iter("testcase")] == [["failure"], ["failure"]]
