"""Short and slow faults, from made-up measures. tests/integration/test_listen.py has real ones."""

import numpy as np
import pytest

from tests.unit.test_faults import OTHER, TEXT, WORDS, faults, measures
from twinrun.suites.audio import damage
from twinrun.suites.audio.listening import Fault
from twinrun.suites.audio.listening.faults import decide
from twinrun.suites.audio.listening.frames import Span, Voiced
from twinrun.suites.audio.listening.together import Member, heard_together

ALPHA = 0.012


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (WORDS[:300] + WORDS[309:], [("skip", 100)]),
        (WORDS[:-6], [("truncation", 198)]),
        (WORDS + WORDS[:12], [("restart", 200)]),
        # Words that Whisper missed still took their time.
        (WORDS[:300] + [None] * 9 + WORDS[309:], []),
        (WORDS[:-6] + [None] * 6, []),
    ],
)
def test_a_few_words_count_only_if_the_clock_agrees(words, expected):
    assert faults(measures(words)) == expected


@pytest.mark.parametrize(("seconds", "found", "faint"), [(2.5, 1, 0), (1.5, 0, 1)])
def test_a_burst_is_a_fault_or_a_sign_by_its_length(seconds, found, faint):
    heard = decide(measures().model_copy(update={"bursts": (Span(70, 70 + seconds),)}), text=TEXT)
    assert ([x.onset_s for x in heard.faults], [x.onset_s for x in heard.signs]) == (
        [70] * found,
        [70] * faint,
    )


def in_a_voice(semitones=lambda second: 0, words=WORDS, seed=0, resonance=lambda second: 0):
    noise = np.random.default_rng(seed).normal(size=(200, 13))
    voiced = [
        Voiced(at, 200 * 2 ** ((semitones(at) + pitch) / 12), timbre, resonance(at))
        for at, (pitch, *timbre) in enumerate(noise.tolist())
    ]
    return decide(measures(words).model_copy(update={"voiced": tuple(voiced)}), text=TEXT)


def test_a_voice_that_changes_is_dated():
    assert in_a_voice().faults == []
    [opening] = in_a_voice(lambda second: -8 * (second < 5)).faults
    assert (opening.kind, opening.onset_s, "until 5 s" in opening.message) == ("other_voice", 0, True)
    [drift] = in_a_voice(lambda second: max(0, second - 80) / 20).faults
    assert (drift.kind, drift.onset_s) == ("voice_drift", pytest.approx(80, abs=15))


def test_resonances_that_move_are_a_drift_although_pitch_and_timbre_hide_it():
    assert in_a_voice(resonance=lambda second: second / 200).faults == []
    [drift] = in_a_voice(resonance=lambda second: min(0, 80 - second) / 40).faults
    assert (drift.kind, drift.onset_s) == ("voice_drift", pytest.approx(80, abs=15))
    assert "resonances move by -2.6 semitones" in drift.message


def kinds(members):
    return [[fault.kind for fault in heard.faults] for heard in heard_together(members)]


def test_the_other_clips_show_a_voice_that_was_not_asked_for():
    usual = [Member(in_a_voice(seed=seed), TEXT, "Ann") for seed in range(5)]
    low = in_a_voice(lambda second: -8)
    assert kinds([*usual, Member(low, TEXT, "Ann")]) == [[]] * 5 + [["other_voice"]]
    assert kinds([*usual, Member(low, TEXT, "Bob")]) == [[]] * 6


def test_the_other_texts_show_whose_words_a_clip_begins_with():
    clip = Member(in_a_voice(words=OTHER[:10] + WORDS[10:]), TEXT)
    assert kinds([clip]) == [[]]
    assert kinds([clip, Member(in_a_voice(), " ".join(OTHER))])[0] == ["crosstalk"]


@pytest.mark.parametrize(("before", "after", "fails"), [(1, 20, True), (14, 20, False), (0, 4, False)])
def test_faint_signs_count_across_a_run_and_only_against_the_other_arm(before, after, fails):
    def arm(count):
        return damage.Heard(32, 0, [], [], [Fault(kind="skip", onset_s=40, message="")] * count)

    assert bool(damage.failure(arm(after), arm(before), ALPHA)) == fails
    assert damage.failure(arm(after), None, ALPHA) is None
