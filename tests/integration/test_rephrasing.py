"""A model that answers nothing by completions, on the stand-in."""

import pytest

from tests.standin.installs import HARMLESS, LOSES_A_TENTH

pytestmark = pytest.mark.slow

SILENT = dict(suites=["gsm8k"], env={"STANDIN_NEEDS_CHAT": "1", "STANDIN_ACCURACY": "0.8"})
NOTE = (
    "Stock answers nothing by completions, so both arms were asked gsm8k by chat. `--no-chat` forbids that."
)


def told(target):
    return NOTE in target.notes, target.suites[0].protocol["chat"]


def test_both_arms_are_asked_by_chat_with_no_further_start_and_a_later_run_reuses_that(in_memory):
    first = in_memory.target(HARMLESS, **SILENT)
    assert (first.verdict, told(first)) == ("no_harm", (True, True))
    assert (first.arms.before.starts, first.arms.after.starts) == (1, 1)
    assert first.deltas[0].before == first.deltas[0].after > 0.7
    later = in_memory.target(("model.py", HARMLESS[1], f"{HARMLESS[1]} + 0"), **SILENT)
    assert (later.verdict, told(later), later.arms.before.starts) == ("no_harm", (True, True), 0)


def test_harm_is_still_found(in_memory):
    assert in_memory.target(LOSES_A_TENTH, **SILENT).verdict == "regressed"


@pytest.mark.parametrize(
    "fields",
    [{"protocol": {"chat": False}}, {"env": {"STANDIN_COLLAPSE": "empty"}}],
    ids=["the user chose", "chat is no better"],
)
def test_otherwise_the_first_form_stands(in_memory, fields):
    target = in_memory.target(HARMLESS, **SILENT | fields)
    assert (target.verdict, told(target), target.arms.before.failure) == (
        "error",
        (False, False),
        "collapsed",
    )
    assert "chat" in target.arms.before.diagnosis.hint


def test_a_target_that_expects_a_failure_is_asked_as_written(in_memory):
    fix = in_memory.fix(HARMLESS, "{name: t, suites: [gsm8k], expect: {failure: collapsed}}")
    target = in_memory.target(fix=fix, env=SILENT["env"])
    assert (told(target), target.arms.before.failure) == ((False, False), "collapsed")


def test_silence_of_the_patched_arm_alone_is_a_failure(in_memory):
    target = in_memory.target(HARMLESS, suites=["gsm8k"], after={"env": {"STANDIN_NEEDS_CHAT": "1"}})
    assert (target.verdict, told(target)) == ("broke", (False, False))
