"""Give Whisper a clip in passages: twice where it may have slipped, and only in part where it is babble."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from twinrun.suites.audio.listening import signals
from twinrun.suites.audio.listening.audio import RATE, Samples
from twinrun.suites.audio.listening.damage import LOWEST_QUALITY
from twinrun.suites.audio.listening.judge import Hearing, Judge, Word
from twinrun.suites.audio.listening.results import Sound

_PASSAGE_S = (24, 29)  # Whisper hears at most 30 s; a passage ends at the best pause in this range.
_SHORTEST_PASSAGE_S = 0.1
_SKIPPED_S = 3.0
_PASSAGES_AT_ONCE = 12
# Each second hearing costs two passages, and damage can ask for one on every passage.
_SECOND_HEARINGS = 0.2
_BABBLE_QUALITY, _BABBLE_CONFIDENCE = 3.4, -1.0


def passages_of(samples: Samples) -> list[tuple[int, int]]:
    """Without the silent ones, for which Whisper invents words."""
    return [
        (start, end)
        for start, end in _passages(samples)
        if end - start >= _SHORTEST_PASSAGE_S * RATE and signals.sounding(samples[start:end]).any()
    ]


def transcribe(
    samples: Samples, spans: list[tuple[int, int]], sounds: list[Sound], judge: Judge, language: str
) -> list[Word]:
    """Babble runs Whisper to its limit of tokens, so a poor passage between two of babble is not heard."""
    hearings: dict[int, Hearing] = {}
    qualities = [_quality(sounds, *span) for span in spans]
    low = {at for at, quality in enumerate(qualities) if quality <= _BABBLE_QUALITY}

    def passage(at: int) -> Samples:
        return signals.at_normal_level(samples[slice(*spans[at])])

    def hear(places: Sequence[int]) -> None:
        for first in range(0, len(places), _PASSAGES_AT_ONCE):
            some = places[first : first + _PASSAGES_AT_ONCE]
            hearings.update(zip(some, judge.hear([passage(at) for at in some], language), strict=True))

    put_off = {at for at in low if at % 2 and {at - 1, at + 1} <= low}
    hear([at for at in range(len(spans)) if at not in put_off])
    babble = {at for at in low - put_off if _makes_no_sense(hearings[at])}
    hear([at for at in sorted(put_off) if not {at - 1, at + 1} <= babble])

    words: list[Word] = []
    second_hearings = math.ceil(_SECOND_HEARINGS * len(spans))
    for at, hearing in sorted(hearings.items()):
        # Such a passage is damaged whatever its words, so hearing it again could not clear it.
        lost = qualities[at] <= LOWEST_QUALITY or (at in babble and len(babble) > 1)
        if second_hearings and not lost and _doubtful(passage(at), hearing):
            second_hearings -= 1
            words += _later(_in_halves(passage(at), judge, language), spans[at][0])
        else:
            words += _later(hearing.words, spans[at][0])
    return words


def _passages(samples: Samples) -> Iterator[tuple[int, int]]:
    shortest, longest = (seconds * RATE for seconds in _PASSAGE_S)
    start = 0
    while len(samples) - start > longest + RATE:
        end = start + shortest + signals.quietest_moment(samples[start + shortest : start + longest])
        yield start, end
        start = end
    yield start, len(samples)


def _quality(sounds: list[Sound], start: int, end: int) -> float:
    return fmean(s.quality for s in sounds if s.start_s * RATE < end and s.end_s * RATE > start)


def _makes_no_sense(hearing: Hearing) -> bool:
    scores = [word.log_probability for word in hearing.words]
    return not (hearing.finished and scores) or fmean(scores) <= _BABBLE_CONFIDENCE


def _doubtful(passage: Samples, hearing: Hearing) -> bool:
    long_enough = len(passage) >= 3 * _SKIPPED_S * RATE
    return long_enough and (not hearing.finished or _unheard_s(passage, hearing) >= _SKIPPED_S)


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
