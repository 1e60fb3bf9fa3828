"""The costly half of listening: all that is measured in a clip, before any limit or text is applied."""

from itertools import pairwise

import numpy as np

from twinrun.records.values import Value
from twinrun.suites.audio.listening import signals
from twinrun.suites.audio.listening.audio import RATE, Clip, Samples
from twinrun.suites.audio.listening.frames import Span, Voiced, bursts, frames_of, voiced_seconds
from twinrun.suites.audio.listening.judge import DNSMOS_SAMPLES, Judge, Word
from twinrun.suites.audio.listening.passages import passages_of, transcribe
from twinrun.suites.audio.listening.results import JudgeRecord, Sound

WINDOW_S = 10
SOUNDING_STEP_S = 0.1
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
    sounding_s: tuple[float, ...] = ()
    """How much of each `SOUNDING_STEP_S` is no pause."""
    bursts: tuple[Span, ...] = ()
    voiced: tuple[Voiced, ...] = ()


def measure(clip: Clip, judge: Judge, language: str | None) -> Measures:
    samples = clip.samples
    passages = passages_of(samples)
    if language is None and passages:
        language = judge.language(signals.at_normal_level(samples[slice(*passages[0])]))
    windows = _windows(len(samples))
    sounds = _with_clarity([_sound(samples, start, end, judge) for start, end in windows], samples, judge)
    frames = frames_of(samples, judge)
    return Measures(
        duration_s=round(len(samples) / RATE, 3),
        cut=clip.cut,
        language=language,
        sounds=sounds,
        words=transcribe(samples, passages, sounds, judge, language) if language else [],
        clicks=[
            start / RATE + second for start, end in windows for second in signals.clicks(samples[start:end])
        ],
        judge=judge.record,
        sounding_s=tuple(step for start, end in windows for step in _sounding_s(samples[start:end])),
        bursts=tuple(bursts(frames)),
        voiced=tuple(voiced_seconds(frames)),
    )


def _sounding_s(window: Samples) -> list[float]:
    sounding = signals.sounding(window)
    each = round(SOUNDING_STEP_S / signals.FRAME_S)
    counts = np.add.reduceat(sounding, range(0, len(sounding), each), dtype=int)
    return [round(count * signals.FRAME_S, 2) for count in counts.tolist()]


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
