"""A clip every 16 ms, for what windows of 10 s cannot show: bursts of noise, and whose voice it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft, ndimage
from scipy.spatial.distance import cdist

from twinrun.suites.audio.listening.audio import RATE, Samples
from twinrun.suites.audio.listening.judge import PITCH_HOP, Judge
from twinrun.suites.audio.listening.signals import SILENT_DB

_FRAME_S = PITCH_HOP / RATE
_LENGTH = 2 * PITCH_HOP
_BLOCK = 10 * RATE
# The bins at which 24 bands begin and end, evenly on the mel scale from 100 to 7,000 Hz.
_EDGES = np.rint((np.geomspace(800, 7700, 25) - 700) / RATE * _LENGTH).astype(int)
_RANGE_DB = 60
_TIMBRE = slice(1, 13)  # Of the cepstrum, whose first number is the level.
_SHIFTS = np.arange(-6, 6.5, 0.5)  # Semitones.
_OPENING_S, _EXAMPLES = 30, 200
_FEWEST_VOICED = 15  # Of a second's 62 frames.
_BURST_FRAMES = 63  # Speech seldom goes a second without a dip in level, or without voice.
_LOUD_DB = 12.0  # Below the loud parts of the clip.
_ABOVE_THE_FLOOR_DB = 15.0


@dataclass(frozen=True)
class Frames:
    bands: Samples
    """Their power, with a row for each frame."""
    pitch_hz: Samples
    """0 where there is no voice."""


class Span(NamedTuple):
    start_s: float
    end_s: float


class Voiced(NamedTuple):
    """The voice during one second."""

    second: int
    pitch_hz: float
    timbre: list[float]
    resonance: float = 0
    """How many semitones higher its vowels lie than at the clip's start, as from a smaller throat."""


def frames_of(samples: Samples, judge: Judge) -> Frames:
    bands, pitches = [np.zeros((0, len(_EDGES) - 1), np.float32)], [np.zeros(0, np.float32)]
    window = np.hanning(_LENGTH).astype(np.float32) * np.float32(4 / _LENGTH)
    for start in range(0, len(samples) - _LENGTH, _BLOCK):
        block = samples[start : start + _BLOCK]
        pitches.append(judge.pitch(block))
        cuts = sliding_window_view(np.pad(block, PITCH_HOP), _LENGTH)[::PITCH_HOP][: len(pitches[-1])]
        bands.append(np.add.reduceat(np.abs(fft.rfft(cuts * window)) ** 2, _EDGES, axis=1)[:, :-1])
    return Frames(np.concatenate(bands), np.concatenate(pitches))


def voiced_seconds(frames: Frames) -> list[Voiced]:
    (voiced,) = np.nonzero(frames.pitch_hz)
    seconds = (voiced * _FRAME_S).astype(int)
    split = np.split(voiced, np.flatnonzero(np.diff(seconds)) + 1)
    each = [own for own in split if len(own) >= _FEWEST_VOICED]
    found = []
    for own, resonance in zip(each, _resonances(frames.bands, each), strict=True):
        shape = _shapes(frames.bands[own]).mean(axis=0)
        timbre = [round(float(number), 2) for number in fft.dct(shape, norm="ortho")[_TIMBRE]]
        pitch_hz = round(float(np.median(frames.pitch_hz[own])), 1)
        found.append(Voiced(int(own[0] * _FRAME_S), pitch_hz, timbre, resonance))
    return found


def _shapes(bands: Samples) -> Samples:
    levels = _decibels(bands)
    return np.asarray(np.maximum(levels - levels.max(axis=1, keepdims=True), -_RANGE_DB))


def _resonances(bands: Samples, seconds: Sequence[NDArray[np.intp]]) -> list[float]:
    """For each second, the shift under which sounds from the clip's start are most like its own.

    Each sound is held against the nearest, so the result hardly depends on what is said.
    """
    if len(seconds) < 2:
        return [0.0] * len(seconds)
    widths, semitones = np.diff(_EDGES).astype(np.float32), 6 * np.log2(_EDGES[:-1] * _EDGES[1:])

    def sounds(shapes: Samples) -> Samples:
        """Without the level and the tilt, which follow the speaker's effort."""
        return np.asarray(fft.dct(shapes, norm="ortho")[..., 2 : _TIMBRE.stop])

    opening = np.concatenate(seconds[:_OPENING_S])
    picked = opening[np.linspace(0, len(opening) - 1, _EXAMPLES).astype(int)]
    places = semitones - _SHIFTS[:, None]
    examples = sounds(
        np.array([np.interp(places, semitones, row) for row in _shapes(bands[picked] / widths)])
    )
    found = []
    for own in seconds:
        others = examples[~np.isin(picked, own)]
        distances = cdist(sounds(_shapes(bands[own[::2]] / widths)), np.concatenate(others))
        nearest = distances.reshape(-1, len(others), len(_SHIFTS)).min(axis=1)
        found.append(float(_SHIFTS[nearest.mean(axis=0).argmin()]))
    return found


def bursts(frames: Frames) -> list[Span]:
    """Stretches of a second or more that are loud, and either have no voice or never dip as speech does."""
    if len(frames.pitch_hz) < _BURST_FRAMES:
        return []
    smooth = ndimage.uniform_filter1d(frames.bands, 3, axis=0)
    # Noise over speech fills its dips in one part of the spectrum at least.
    thirds = _decibels(np.stack([part.sum(axis=1) for part in np.array_split(smooth, 3, axis=1)], axis=1))
    whole = _decibels(smooth.sum(axis=1))
    floor = np.median(ndimage.minimum_filter1d(thirds, _BURST_FRAMES, axis=0), axis=0)
    high = np.maximum(np.percentile(thirds, 90, axis=0) - _LOUD_DB, floor + _ABOVE_THE_FLOOR_DB)
    steady = _lasting(thirds > np.maximum(high, SILENT_DB)).any(axis=1)
    loud = whole > max(float(np.percentile(whole, 90)) - 2 * _LOUD_DB, SILENT_DB)
    voiceless = _lasting(loud & (ndimage.median_filter(frames.pitch_hz, 9) == 0))
    edges = np.flatnonzero(np.diff(steady | voiceless, prepend=False, append=False)) * _FRAME_S
    return [Span(round(start, 2), round(end, 2)) for start, end in edges.reshape(-1, 2).tolist()]


def _lasting(marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    core = ndimage.minimum_filter1d(marked, _BURST_FRAMES, axis=0, mode="constant")
    return np.asarray(ndimage.maximum_filter1d(core, _BURST_FRAMES, axis=0), np.bool_)


def _decibels(power: Samples) -> Samples:
    return np.asarray(10 * np.log10(np.maximum(power, 1e-12)), np.float32)
