"""The costly half of listening: all that is measured in a clip, before any limit or text is applied."""

import math
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean

import numpy as np

from twinrun.records.values import Value
from twinrun.suites.audio.listening import signals
from twinrun.suites.audio.listening.audio import RATE, Clip, Samples
from twinrun.suites.audio.listening.damage import LOWEST_QUALITY
from twinrun.suites.audio.listening.judge import DNSMOS_SAMPLES, Hearing, Judge, Word
from twinrun.suites.audio.listening.results import JudgeRecord, Sound

WINDOW_S = 10
_PASSAGE_S = (24, 29)  # Whisper hears at most 30 s; a passage ends at the best pause in this range.
_SHORTEST_PASSAGE_S = 0.1
_SKIPPED_S = 3.0
_PASSAGES_AT_ONCE = 12
# Each second hearing costs two passages, and damage can ask for one on every passage.
_SECOND_HEARINGS = 0.2
_CLARITY_WINDOWS = 3


class Measures(Value):
    duration_s: float
    cut: bool
    language: str | None
    sounds: list[Sound]
    words: list[Word]
    clicks: list[float]
    """In seconds."""
    judge: JudgeRecord


def measure(clip: Clip, judge: Judge, language: str | None) -> Measures:
    samples = clip.samples
    # Whisper invents words for silence.
    passages = [
        (start, end)
        for start, end in _passages(samples)
        if end - start >= _SHORTEST_PASSAGE_S * RATE and signals.sounding(samples[start:end]).any()
    ]
    if language is None and passages:
        language = judge.language(signals.at_normal_level(samples[slice(*passages[0])]))
    windows = _windows(len(samples))
    sounds = _with_clarity([_sound(samples, start, end, judge) for start, end in windows], samples, judge)
    return Measures(
        duration_s=round(len(samples) / RATE, 3),
        cut=clip.cut,
        language=language,
        sounds=sounds,
        words=_transcribe(samples, passages, sounds, judge, language) if language else [],
        clicks=[
            start / RATE + second for start, end in windows for second in signals.clicks(samples[start:end])
        ],
        judge=judge.record,
    )


def _windows(length: int) -> list[tuple[int, int]]:
    """A rest of under half a window joins the last one."""
    count = max(1, round(length / (WINDOW_S * RATE))) if length else 0
    return list(pairwise([*(number * WINDOW_S * RATE for number in range(count)), length]))


def _sound(samples: Samples, start: int, end: int, judge: Judge) -> Sound:
    window = samples[start:end]
    return Sound(
        start_s=start / RATE,
        end_s=round(end / RATE, 3),
        quality=round(judge.quality(window[-DNSMOS_SAMPLES:]), 3),
        level_db=round(signals.level_db(window), 1),
        silent_share=round(1 - float(signals.sounding(window).mean()), 3),
        flatness=round(signals.flatness(window), 4),
        repetition=round(signals.repetition(window, samples[:start]), 3),
    )


def _with_clarity(sounds: list[Sound], samples: Samples, judge: Judge) -> list[Sound]:
    """Later windows are held to the start, so only the start needs a score that means something alone."""
    whole = [s for s in sounds if s.silent_share < 0.5 and (s.end_s - s.start_s) * RATE >= DNSMOS_SAMPLES]
    clarity = {
        s.start_s: judge.clarity(
            signals.at_normal_level(samples[int(s.start_s * RATE) : int(s.end_s * RATE)])
        )
        for s in whole[:_CLARITY_WINDOWS]
    }
    return [
        s.model_copy(update={"clarity": round(clarity[s.start_s], 3)}) if s.start_s in clarity else s
        for s in sounds
    ]


def _passages(samples: Samples) -> Iterator[tuple[int, int]]:
    shortest, longest = (seconds * RATE for seconds in _PASSAGE_S)
    start = 0
    while len(samples) - start > longest + RATE:
        end = start + shortest + signals.quietest_moment(samples[start + shortest : start + longest])
        yield start, end
        start = end
    yield start, len(samples)


def _transcribe(
    samples: Samples, spans: list[tuple[int, int]], sounds: list[Sound], judge: Judge, language: str
) -> list[Word]:
    words: list[Word] = []
    second_hearings = math.ceil(_SECOND_HEARINGS * len(spans))
    for first in range(0, len(spans), _PASSAGES_AT_ONCE):
        some = spans[first : first + _PASSAGES_AT_ONCE]
        passages = [signals.at_normal_level(samples[start:end]) for start, end in some]
        for (start, end), passage, hearing in zip(
            some, passages, judge.hear(passages, language), strict=True
        ):
            if second_hearings and _doubtful(passage, hearing) and not _poor(sounds, start, end):
                second_hearings -= 1
                words += _later(_in_halves(passage, judge, language), start)
            else:
                words += _later(hearing.words, start)
    return words


def _doubtful(passage: Samples, hearing: Hearing) -> bool:
    long_enough = len(passage) >= 3 * _SKIPPED_S * RATE
    return long_enough and (not hearing.finished or _unheard_s(passage, hearing) >= _SKIPPED_S)


def _poor(sounds: list[Sound], start: int, end: int) -> bool:
    """Such a passage is damaged whatever its words, so hearing it again could not clear it."""
    during = [s.quality for s in sounds if s.start_s * RATE < end and s.end_s * RATE > start]
    return fmean(during) <= LOWEST_QUALITY


def _in_halves(passage: Samples, judge: Judge, language: str) -> list[Word]:
    """Whisper sometimes skips or loops on sound speech, and seldom does so again on each half of it."""
    third = len(passage) // 3
    middle = third + signals.quietest_moment(passage[third : 2 * third])
    first, second = judge.hear([passage[:middle], passage[middle:]], language)
    return first.words + _later(second.words, middle)


def _unheard_s(passage: Samples, hearing: Hearing) -> float:
    """The most seconds of sound between one word and the next."""
    sounding = signals.sounding(passage)
    so_far = np.concatenate([[0], np.cumsum(sounding)]) / len(sounding) * len(passage) / RATE
    ends = [0, *(word.end_s for word in hearing.words), len(passage) / RATE]
    return float(np.diff(np.interp(ends, np.linspace(0, ends[-1], len(so_far)), so_far)).max())


def _later(words: list[Word], samples: int) -> list[Word]:
    return [word._replace(end_s=word.end_s + samples / RATE) for word in words]
