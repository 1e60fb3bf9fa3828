"""Decisions from measures that are made up here. tests/integration/test_listen.py has real ones."""

import numpy as np
import pytest

from benchmarks.voices import TEXTS
from twinrun.suites.audio.listening import JudgeRecord
from twinrun.suites.audio.listening.faults import decide
from twinrun.suites.audio.listening.judge import Word
from twinrun.suites.audio.listening.measures import Measures
from twinrun.suites.audio.listening.results import Sound

WORDS = TEXTS["mountain"].split()[:600]
TEXT = " ".join(WORDS)
OTHER = TEXTS["outage"].split()
JUDGE = JudgeRecord(whisper="", whisper_revision="", dnsmos_sha256="", libraries={}, scorer_version=0)
ORDINARY = dict(quality=4.0, level_db=-20, silent_share=0.2, flatness=0.03, repetition=0.1)
NOISE = dict(quality=2.0, flatness=0.5)


def measures(words=WORDS, changed=None, clicks=(), space=" "):
    """Three words a second. None is a word's time with nothing heard."""
    duration_s = len(words) / 3
    starts = range(0, max(1, int(duration_s) - 4), 10)
    return Measures(
        duration_s=duration_s,
        cut=False,
        language="en",
        sounds=[
            Sound(start_s=start, end_s=end, **ORDINARY | (changed or {}).get(start, {}))
            for start, end in zip(starts, [*starts[1:], duration_s], strict=True)
        ],
        words=[Word(space + word, (at + 0.9) / 3, -0.1) for at, word in enumerate(words) if word],
        clicks=list(clicks),
        judge=JUDGE,
    )


def faults(measured, text=TEXT, **options):
    return [(fault.kind, round(fault.onset_s)) for fault in decide(measured, text=text, **options).faults]


def test_a_sound_clip_has_no_onset():
    found = decide(measures(), text=TEXT)
    assert (found.onset_s, found.bad_share, found.error_rate, found.quality_change) == (None, 0, 0, 0)


@pytest.mark.parametrize(
    ("starts", "expected"),
    [([100], []), ([100, 120], []), ([100, 110], [("noise", 100)]), ([100, 120, 140], [("noise", 100)])],
)
def test_damage_has_to_last(starts, expected):
    assert faults(measures(changed=dict.fromkeys(starts, NOISE))) == expected


def test_the_share_of_bad_windows_and_late_against_early():
    found = decide(measures(changed=dict.fromkeys(range(150, 200, 10), NOISE)), text=TEXT)
    assert (found.bad_share, found.early_quality, found.late_quality) == (0.25, 4, 2)


def test_a_slow_fade_is_dated_from_its_first_sign():
    levels = {start: dict(level_db=-20 - (start - 90) * 0.4) for start in range(100, 200, 10)}
    assert faults(measures(changed=levels)) == [("fading", 100)]


@pytest.mark.parametrize(("clarity", "expected"), [(3.6, []), (2.0, [("rough", 0)])])
def test_a_start_of_middling_quality_is_told_apart_by_its_clarity(clarity, expected):
    changed = {
        start: dict(quality=3.4, clarity=clarity if start < 30 else None) for start in range(0, 200, 10)
    }
    assert faults(measures(changed=changed)) == expected


def test_speech_that_recovers_from_a_distorted_start_is_sound_from_there():
    changed = {start: dict(quality=3.4, clarity=2.0 if start < 30 else None) for start in range(0, 50, 10)}
    assert decide(measures(changed=changed), text=TEXT).bad_share == 0.25


def test_a_plain_voice_is_sound_and_a_bad_one_is_bad_from_the_start():
    assert faults(measures(changed={start: dict(quality=3.4) for start in range(0, 200, 10)})) == []
    assert faults(measures(changed={start: dict(quality=2.5) for start in range(0, 200, 10)})) == [
        ("rough", 0)
    ]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (WORDS[:450], ("truncation", 150)),
        (WORDS[:300] + WORDS[345:], ("skip", 100)),
        (WORDS[60:], ("skip", 0)),
        (WORDS[:450] + OTHER[:150], ("nonsense", 150)),
        (OTHER[:600], ("nonsense", 0)),
        (WORDS[:450] + WORDS[444:450] * 25, ("loop", 150)),
        (WORDS[:450] + [None] * 150, ("nonsense", 150)),
        (WORDS + OTHER[:90], ("runaway", 200)),
    ],
)
def test_speech_that_leaves_the_text(words, expected):
    assert faults(measures(words)) == [expected]


def test_a_capped_clip_is_scored_on_the_text_so_far():
    found = decide(measures(WORDS[:240]), text=TEXT, capped=True)
    assert (found.faults, found.error_rate) == ([], 0)
    assert decide(measures(WORDS[:240]), text=TEXT).error_rate == pytest.approx(0.6, abs=0.01)


def test_a_cap_excuses_nothing_else():
    assert faults(measures(WORDS[:150] + OTHER[:90]), capped=True) == [("nonsense", 50)]


def test_words_that_whisper_missed_are_no_skip():
    assert faults(measures(WORDS[:300] + [None] * 24 + WORDS[324:])) == []


def test_a_text_may_repeat_itself():
    refrain = WORDS[:12] * 50
    assert faults(measures(refrain), " ".join(refrain)) == []
    assert faults(measures(refrain[:300]), " ".join(refrain), capped=True) == []


def test_a_short_clip_is_judged_too():
    assert faults(measures(WORDS[:12]), " ".join(WORDS[:12])) == []
    assert faults(measures(WORDS[:6]), " ".join(WORDS[:24])) == [("truncation", 2)]
    assert faults(measures(OTHER[:12]), " ".join(WORDS[:12])) == [("nonsense", 0)]


def test_chinese_is_followed_by_characters():
    text = [chr(code) for code in np.random.default_rng(0).integers(0x4E00, 0x5200, 600)]
    found = decide(measures(text[:450], space=""), text="".join(text))
    assert (found.error_unit, found.error_rate) == ("character", 0.25)
    assert [fault.kind for fault in found.faults] == ["truncation"]


def test_without_a_text_the_result_says_what_it_could_not_hear():
    found = decide(measures(WORDS[:450]), text=None)
    assert (found.faults, found.error_rate) == ([], None)
    assert "truncation" in found.notes[0]


def test_clicks_are_seam_cuts_only_on_a_beat_or_at_the_seams():
    scattered = np.sort(np.random.default_rng(0).uniform(100, 200, 30)).tolist()
    assert faults(measures(clicks=scattered), seams=np.arange(2, 200, 2).tolist()) == []
    assert faults(measures(clicks=np.arange(100, 200, 1.977))) == [("seam_cuts", 100)]
    assert faults(measures(clicks=scattered), seams=scattered) == [("seam_cuts", round(scattered[0]))]
