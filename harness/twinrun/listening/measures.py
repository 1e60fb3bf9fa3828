"""The costly half of listening: all that is measured in a clip, before any limit or text is applied."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from twinrun.listening import signals
from twinrun.listening.audio import RATE, Clip, Samples
from twinrun.listening.judge import DNSMOS_SAMPLES, Hearing, Judge, Word
from twinrun.listening.results import JudgeRecord
from twinrun.values import Value

WINDOW_S = 10
_PASSAGE_S = (22, 29)  # Whisper hears at most 30 s; a passage ends at the best pause in this range.
_SHORTEST_PASSAGE_S = 0.1
_SKIPPED_S = 3.0


class Sound(Value):
    """One window."""

    start_s: float
    end_s: float
    quality: float
    level_db: float
    silent_share: float
    flatness: float
    repetition: float


class Measures(Value):
    duration_s: float
    cut: bool
    language: str | None
    sounds: list[Sound]
    words: list[Word]
    clicks: list[tuple[float, float]]
    """The second and the strength of each."""
    judge: JudgeRecord


def measure(clip: Clip, judge: Judge, language: str | None) -> Measures:
    samples = clip.samples
    words: list[Word] = []
    for start, end in _passages(samples):
        passage = signals.at_normal_level(samples[start:end])
        # Whisper invents words for silence.
        if end - start >= _SHORTEST_PASSAGE_S * RATE and signals.sounding(samples[start:end]).any():
            language = language or judge.language(passage)
            words += _later(_hear(passage, judge, language), start)
    windows = _windows(len(samples))
    return Measures(
        duration_s=round(len(samples) / RATE, 3),
        cut=clip.cut,
        language=language,
        sounds=[_sound(samples, start, end, judge) for start, end in windows],
        words=words,
        clicks=[
            (start / RATE + second, strength)
            for start, end in windows
            for second, strength in signals.clicks(samples[start:end])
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
        quality=round(judge.quality(signals.at_normal_level(samples[max(0, end - DNSMOS_SAMPLES) : end])), 3),
        level_db=round(signals.level_db(window), 1),
        silent_share=round(1 - float(signals.sounding(window).mean()), 3),
        flatness=round(signals.flatness(window), 4),
        repetition=round(signals.repetition(window, samples[:start]), 3),
    )


def _passages(samples: Samples) -> Iterator[tuple[int, int]]:
    shortest, longest = (seconds * RATE for seconds in _PASSAGE_S)
    start = 0
    while len(samples) - start > longest + RATE:
        end = start + shortest + signals.quietest_moment(samples[start + shortest : start + longest])
        yield start, end
        start = end
    yield start, len(samples)


def _hear(passage: Samples, judge: Judge, language: str) -> list[Word]:
    """Whisper sometimes skips or loops on sound speech, and seldom does so again on each half of it."""
    first = judge.hear(passage, language)
    third = len(passage) // 3
    if third < _SKIPPED_S * RATE or (first.finished and _unheard_s(passage, first) < _SKIPPED_S):
        return first.words
    middle = third + signals.quietest_moment(passage[third : 2 * third])
    halves = judge.hear(passage[:middle], language), judge.hear(passage[middle:], language)
    return halves[0].words + _later(halves[1].words, middle)


def _unheard_s(passage: Samples, hearing: Hearing) -> float:
    """The most seconds of sound between one word and the next."""
    sounding = signals.sounding(passage)
    so_far = np.concatenate([[0], np.cumsum(sounding)]) / len(sounding) * len(passage) / RATE
    ends = [0, *(word.end_s for word in hearing.words), len(passage) / RATE]
    return float(np.diff(np.interp(ends, np.linspace(0, ends[-1], len(so_far)), so_far)).max())


def _later(words: list[Word], samples: int) -> list[Word]:
    shift = samples / RATE
    return [word._replace(start_s=word.start_s + shift, end_s=word.end_s + shift) for word in words]
