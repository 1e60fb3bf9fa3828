import json
import random
import string

import pytest

from tests.standin.vllm.model import COLLAPSES
from twinrun.records.samples import Sample
from twinrun.suites import collapse
from twinrun.suites.client import Reply, RequestFailed

WORKED = "She has 12 + 30 = 42 shells, of which she gives away 2, so 42 - 2 = 40 are left.\n#### 40"
NOISE = " ".join("".join(random.Random(n).choices(string.ascii_lowercase, k=6)) for n in range(120))


def symptoms(text, finish="stop", reasoning=None, right=False, parsed=True, target=WORKED):
    return collapse.symptoms(Reply(text, finish, reasoning), right=right, parsed=parsed, target=target)


def arm(*found, pass_number=1):
    """A sample for each entry, which is its one symptom or None."""
    return [
        Sample(
            suite="s", question=str(n), pass_number=pass_number, detail={"symptoms": [name] if name else []}
        )
        for n, name in enumerate(found)
    ]


def judge(samples, baseline=(), chat=False):
    return collapse.judge(samples, baseline, chat=chat)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"text": WORKED}, []),
        ({"text": WORKED + "\n" + "-" * 40 + "\n1 / 3 = 0.3333333333333333"}, []),
        ({"text": "B", "target": "C"}, []),
        ({"text": "40", "right": True}, []),
        ({"text": WORKED, "finish": "length", "right": True}, []),
        ({"text": "!" * 256, "finish": "length"}, ["stuck", "looping"]),
        ({"text": "的" * 256, "finish": "length"}, ["stuck", "looping"]),
        ({"text": WORKED, "reasoning": " the" * 99, "right": True}, ["stuck", "looping"]),
        ({"text": COLLAPSES["loop"][:900], "finish": "length"}, ["looping"]),
        ({"text": None, "reasoning": COLLAPSES["loop"], "finish": "length"}, ["looping"]),
        ({"text": NOISE, "finish": "length"}, ["gibberish"]),
        ({"text": " \n"}, ["empty"]),
        ({"text": None, "reasoning": WORKED}, ["empty"]),
        ({"text": None, "reasoning": WORKED, "finish": "length"}, ["thinking_cut_off", "cut_off"]),
        ({"text": "<think>" + WORKED, "finish": "length"}, ["thinking_cut_off", "cut_off"]),
        ({"text": WORKED[:50], "finish": "length"}, ["cut_off"]),
        ({"text": " The", "parsed": False}, ["short", "unparseable"]),
    ],
)
def test_symptoms_of_one_answer(answer, expected):
    assert symptoms(**answer) == expected


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("stuck", "collapsed", "unknown"),
        ("gibberish", "collapsed", "unknown"),
        ("looping", "collapsed", "unknown"),
        ("short", "collapsed", "unknown"),
        ("unparseable", "collapsed", "config"),
        ("empty", "collapsed", "config"),
        ("thinking_cut_off", "cut_off", "config"),
        ("cut_off", "cut_off", "config"),
    ],
)
def test_a_collapse_is_seen_within_96_answers_alone_and_32_beside_a_sound_arm(name, kind, cause):
    alone = judge(arm(*[name] * 96))
    assert (alone.kind, alone.diagnosis.cause, alone.diagnosis.signature) == (kind, cause, name)
    beside = judge(arm(*[name] * 32), arm(*[None] * 200))
    assert (beside.kind, beside.diagnosis.cause) == (kind, "unknown")
    assert "against 0 of 32 on the other arm" in beside.diagnosis.line


def test_empty_answers_are_blamed_on_the_protocol_only_by_completions():
    assert "chat: true" in judge(arm(*["empty"] * 32)).diagnosis.hint
    assert judge(arm(*["empty"] * 32), chat=True).diagnosis.cause == "unknown"


def test_a_handful_of_stuck_answers_is_enough():
    assert judge(arm(*["stuck"] * 8))
    assert judge(arm(*["stuck"] * 8), arm(*[None] * 8))


def test_garbage_on_some_prompts_fails_only_beside_an_arm_without_it():
    some = arm(*["stuck", *[None] * 19] * 25)
    assert judge(some, arm(*[None] * 500)).kind == "collapsed"
    assert judge(some, some) is None


def test_an_arm_just_over_the_line_does_not_fail_beside_one_just_under_it():
    before, after = arm(*["empty"] * 340, *[None] * 660), arm(*["empty"] * 380, *[None] * 620)
    assert (judge(before), judge(after, before)) == (None, None)
    assert judge(after)


def test_asking_the_same_questions_again_is_no_new_evidence():
    assert judge([s for number in range(1, 9) for s in arm("empty", "empty", pass_number=number)]) is None


def test_a_collapse_in_a_later_pass_is_not_diluted_by_earlier_ones():
    assert judge(arm(*[None] * 1000) + arm(*["stuck"] * 32, pass_number=2)).kind == "collapsed"


def test_failed_requests_are_no_collapse_unless_the_model_computed_nan():
    asked = Sample(suite="s", question="0")
    assert judge([collapse.unanswered(asked, RequestFailed("HTTP 500"))] * 99) is None
    nan = collapse.unanswered(asked, RequestFailed("Out of range float values are not JSON compliant"))
    assert "non-finite" in judge([*arm(*[None] * 99), nan], arm(*[None] * 99)).diagnosis.line


def test_a_weak_model_raises_no_alarm_under_repeated_looks():
    draw = random.Random(0)
    for _ in range(10):
        names, weights = ["looping", "cut_off", "unparseable", "stuck", None], [65, 15, 10, 5, 5]
        before, after = (arm(*draw.choices(names, weights, k=320)) for _ in range(2))
        for count in range(32, 321, 32):
            assert (judge(before[:count]), judge(after[:count], before)) == (None, None)


def test_real_answers_of_a_model_that_lost_nine_points_are_no_collapse(reference_data):
    def read(name):
        [path] = (reference_data / "lm-eval" / name).rglob("samples_*.jsonl")
        with path.open(encoding="utf-8") as file:
            rows = [row for row in map(json.loads, file) if row["filter"] == "strict-match"]
        for row in rows:
            parsed = row["filtered_resps"] != ["[invalid]"]
            found = symptoms(row["resps"][0][0], parsed=parsed, target=row["target"])
            yield Sample(suite="gsm8k", question=str(row["doc_id"]), detail={"symptoms": found})

    before, after = list(read("bf16")), list(read("nvfp4"))
    for count in range(32, 161, 32):
        assert [judge(before[:count]), judge(after[:count]), judge(after[:count], before)] == [None] * 3
    assert collapse.shares(after)["looping"] < 0.1


@pytest.mark.parametrize(("share", "collapsed"), [(4, False), (9, True)])
def test_added_questions_are_held_against_the_sound_arms_share(share, collapsed):
    sound = arm(*(["empty"] * 4 + [None] * 6) * 5)
    answers = arm(*(["empty"] * share + [None] * (10 - share)) * 100)
    added = [sample.model_copy(update={"question": f"train/{sample.question}"}) for sample in answers]
    assert bool(judge(added, sound)) is collapsed
