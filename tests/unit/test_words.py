import pytest
from hypothesis import given
from hypothesis import strategies as st

from twinrun.suites.audio.listening.words import align, error_rate, spoken_length, unit_name, units_of

units = st.lists(st.sampled_from("abcd"), max_size=12)


def edits(meant, heard):
    return sum(step.kind != "equal" for step in align(meant, heard))


@pytest.mark.parametrize(
    ("written", "heard"),
    [
        ("## **Don\u2019t** stop \u2014 now! \U0001f600", "don't stop now"),
        ("twenty-one of 1,800 people, or 5%", "21 of eighteen hundred people or five percent"),
        ("One, two, three.", "1 2 3"),
        ("这是一个测试。", "這是 一個測試"),
    ],
)
def test_one_sound_has_one_spelling(written, heard):
    assert units_of(written) == units_of(heard)


def test_chinese_is_counted_in_characters():
    meant = units_of("今天天气很好, vLLM 也很好")
    assert (unit_name(meant), len(meant)) == ("character", 10)
    assert error_rate(align(meant, units_of("今天天汽很好 VLLM也很好"))) == 0.1


def test_there_is_no_rate_without_a_text():
    assert error_rate(align([], ["a"])) is None
    assert error_rate(align(["a"], [])) == 1


@given(st.text(st.characters(), max_size=40))
def test_any_text_has_units_that_can_be_aligned(text):
    found = units_of(text)
    assert [step.kind for step in align(found, found)] == ["equal"] * len(found)


@given(units, units)
def test_steps_visit_every_unit_once(meant, heard):
    steps = align(meant, heard)
    assert [step.meant for step in steps if step.kind != "insert"] == list(range(len(meant)))
    assert [step.heard for step in steps if step.kind != "delete"] == list(range(len(heard)))


@given(units, units)
def test_no_other_start_of_the_text_is_nearer(meant, heard):
    nearest = min(edits(meant[:length], heard) for length in range(len(meant) + 1))
    assert edits(meant[: spoken_length(meant, heard)], heard) == nearest
