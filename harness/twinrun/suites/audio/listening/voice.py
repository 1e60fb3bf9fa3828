"""Say whether a clip keeps to one voice.

A voice is its pitch and its timbre. Two are compared in units of how much the clip's own voice varies from
one second to the next, so that a lively reader is allowed more than an even one. That would let an uneven
voice drift far, so a drift is also measured in semitones of its resonances.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from twinrun.suites.audio.listening.frames import Voiced
from twinrun.suites.audio.listening.results import Finding, Voice

_Rows = NDArray[np.float64]

_FEWEST_S = 8
_LEAST_SPREAD = 1.0  # Semitones and dB. A hum has none.
_OPENING_S = range(2, 16)
_COMPARED_S = (10, 30)
# The distance that makes another voice, and what is added, in squares, for a mean of one second's sounds.
_OTHER_VOICE, _ONE_SECOND = 3.0, 9.0
_OTHER_THROAT, _ONE_SECOND_OF_IT = 1.5, 3.5  # The same for the resonances, in semitones.
_TURNS = 40  # The places that are tried for the start and the end of a drift.


def voice_of(voiced: Sequence[Voiced]) -> Voice | None:
    if len(voiced) < _FEWEST_S:
        return None
    rows = _rows(voiced)
    semitones, *timbre = rows.mean(axis=0).round(2).tolist()
    spread = _spread(rows).round(2).tolist()
    return Voice(pitch_hz=round(2 ** (semitones / 12), 1), timbre=timbre, spread=spread)


def unlikeness(voices: Sequence[Voice], usual: Sequence[Voice]) -> list[float]:
    """How far each is from the middle of `usual`, where 1 is another voice. It takes more if they vary."""
    spread = np.median([voice.spread for voice in usual], axis=0)
    middle = np.median(_rows(usual), axis=0)
    own, theirs = (np.linalg.norm((_rows(side) - middle) / spread, axis=1) for side in (voices, usual))
    return [float(distance) for distance in own / max(_OTHER_VOICE, 3 * np.median(theirs))]


def changes(voiced: Sequence[Voiced]) -> Iterator[Finding]:
    shortest, longest = _COMPARED_S
    if len(voiced) < _OPENING_S[0] + shortest:
        return
    rows = _rows(voiced)
    rows /= _spread(rows)
    severity, count = max(
        (_severity(rows[:count], rows[count : count + longest]), count)
        for count in _OPENING_S
        if count + shortest <= len(rows)
    )
    pitches = _pitches(voiced[:count], voiced[count : count + longest])
    message = f"The clip begins in another voice, until {voiced[count].second} s: {pitches}."
    yield Finding.of("other_voice", 0, message, severity)
    if severity >= 1:
        voiced, rows = voiced[count:], rows[count:]
    if (count := min(longest, len(rows) // 3)) >= shortest:
        yield _drift(voiced, rows, count)


def _drift(voiced: Sequence[Voiced], rows: _Rows, count: int) -> Finding:
    """Between the first and the last `count` seconds."""
    early, late = rows[:count], rows[-count:]
    resonances = np.array([second.resonance for second in voiced])
    moved = float(resonances[-count:].mean() - resonances[:count].mean())
    severity, course = max(
        (_severity(early, late), np.einsum("sn,n->s", rows, late.mean(axis=0) - early.mean(axis=0))),
        (
            abs(moved) / math.hypot(_OTHER_THROAT, _ONE_SECOND_OF_IT * math.sqrt(2 / count)),
            resonances * moved,
        ),
        key=lambda measure: measure[0],
    )
    message = (
        f"The voice becomes another by the end: {_pitches(voiced[:count], voiced[-count:])}, "
        f"and its resonances move by {moved:+.1f} semitones."
    )
    return Finding.of("voice_drift", voiced[_turn(course)].second, message, severity)


def _rows(voices: Sequence[Voiced] | Sequence[Voice]) -> _Rows:
    return np.array([[12 * math.log2(voice.pitch_hz), *voice.timbre] for voice in voices])


def _spread(rows: _Rows) -> _Rows:
    """From the steps between neighbours, which a change of voice hardly enlarges."""
    steps = np.abs(np.diff(rows, axis=0)).mean(axis=0)
    return np.asarray(np.maximum(steps * math.sqrt(math.pi) / 2, _LEAST_SPREAD))


def _severity(one: _Rows, other: _Rows) -> float:
    limit = math.hypot(_OTHER_VOICE, _ONE_SECOND * math.sqrt(1 / len(one) + 1 / len(other)))
    return float(np.linalg.norm(one.mean(axis=0) - other.mean(axis=0))) / limit


def _turn(course: _Rows) -> int:
    """Where the ramp begins that fits best. A sudden change is a steep ramp."""

    def fit(ends: tuple[int, int]) -> float:
        ramp = np.interp(np.arange(len(course)), ends, (0, 1))
        return float(((ramp - ramp.mean()) * course).sum() / ramp.std())

    places = np.unique(np.linspace(0, len(course) - 1, _TURNS).astype(int)).tolist()
    return int(max(combinations(places, 2), key=fit)[0])


def _pitches(first: Sequence[Voiced], then: Sequence[Voiced]) -> str:
    was, now = (np.median([second.pitch_hz for second in side]) for side in (first, then))
    return f"its pitch goes from {was:.0f} to {now:.0f} Hz"
