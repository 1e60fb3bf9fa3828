"""Find a few words that are left out or added, between the words of the text that were surely said.

Whisper drops and invents words too, but the clip's time shows it: words that it missed still took their
seconds, and words that it invented took none. So a finding needs both the transcript and the clock.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from twinrun.suites.audio.listening.measures import SOUNDING_STEP_S, Measures
from twinrun.suites.audio.listening.reading import Heard, Reading
from twinrun.suites.audio.listening.results import Finding, Kind, Stray
from twinrun.suites.audio.listening.words import PHRASE_UNITS, letters, phrases, unit_name

_FEWEST_ANCHORS = 8  # To know the pace.
_PACE_UNITS = 60  # On either side of a gap.
# Whisper gives the time of what it missed to a neighbour, so this many on either side are timed with a gap.
_NEIGHBOURS = 2
# Seconds of speech, without its pauses.
_DROPPED_S, _UNFINISHED_S, _ADDED_S = 1.0, 0.5, 1.5
_FEWEST_DROPPED, _FEWEST_UNFINISHED = 3, 2
_LOOP_MEMORY_UNITS = 60


@dataclass(frozen=True)
class Gap:
    """Where the transcript leaves the text."""

    start: int
    """In the text."""
    meant: list[str]
    heard: list[str]
    onset_s: float
    added_s: float
    """How much more was said than the text has, by both the transcript and the clock; negative for less."""


def gaps_in(reading: Reading, heard: Heard, measures: Measures) -> list[Gap]:
    if len(reading.anchors) < _FEWEST_ANCHORS:
        return []
    places = {step.meant: step.heard for step in reading.steps if step.kind == "equal"}
    meant = np.array([-1, *(anchor.meant for anchor in reading.anchors), len(reading.meant)])
    said = [-1, *(places[anchor.meant] for anchor in reading.anchors), len(heard.units)]
    seconds = [0, *(anchor.second for anchor in reading.anchors), measures.duration_s]
    took_s = np.diff(_sounding_until(seconds, measures))
    due = np.array([letters(reading.meant[before + 1 : after + 1]) for before, after in pairwise(meant)])
    plain = (np.diff(meant) == 1) & (np.diff(said) == 1)
    gaps = []
    for at in np.flatnonzero(~plain).tolist():
        around = slice(max(0, at - _PACE_UNITS), at + _PACE_UNITS)
        letter_s = took_s[around][plain[around]].sum() / max(1, due[around][plain[around]].sum())
        missed, other = reading.meant[meant[at] + 1 : meant[at + 1]], heard.units[said[at] + 1 : said[at + 1]]
        near = slice(max(0, at - _NEIGHBOURS), at + _NEIGHBOURS + 1)
        by_clock = took_s[near].sum() - due[near].sum() * letter_s
        by_words = (letters(other) - letters(missed)) * letter_s
        added_s = float(np.median([0, by_clock, by_words]))
        gaps.append(Gap(int(meant[at]) + 1, missed, other, seconds[at], added_s))
    return gaps


def findings(gaps: Sequence[Gap], text: list[str], duration_s: float, *, capped: bool) -> Iterator[Finding]:
    unit = unit_name(text)
    for gap in gaps:
        lacking = len(gap.meant) - len(gap.heard)
        last = gap.start + len(gap.meant) == len(text)
        if gap.added_s > 0:
            if kind := _addition(gap, text):
                message = f'{_ADDITIONS[kind]}: "{_quoted(gap.heard)}".'
                yield Finding.of(kind, gap.onset_s, message, gap.added_s / _ADDED_S)
        elif last and not capped and lacking >= _FEWEST_UNFINISHED:
            message = f'The clip ends with about {lacking:,} {unit}s unread: "{_quoted(gap.meant)}".'
            yield Finding.of("truncation", duration_s, message, -gap.added_s / _UNFINISHED_S)
        elif not last and lacking >= _FEWEST_DROPPED:
            message = f'About {lacking:,} {unit}s of the text are left out: "{_quoted(gap.meant)}".'
            yield Finding.of("skip", gap.onset_s, message, -gap.added_s / _DROPPED_S)


def strays(gaps: Sequence[Gap], text: list[str]) -> list[Stray]:
    return [
        Stray(onset_s=round(gap.onset_s, 1), words=" ".join(gap.heard))
        for gap in gaps
        if len(gap.heard) >= PHRASE_UNITS and _addition(gap, text) in (None, "runaway")
    ]


_ADDITIONS: dict[Kind, str] = {
    "restart": "The text has been read, and the speech begins again",
    "runaway": "The text has been read, and the speech goes on",
    "loop": "The speech says again what it has just said",
}


def _addition(gap: Gap, text: list[str]) -> Kind | None:
    """Other words in the middle can be how a symbol or a number is read."""
    said, last = phrases(gap.heard), gap.start + len(gap.meant) == len(text)
    if last and said & phrases(text):
        return "restart"
    if last and len(gap.heard) - len(gap.meant) >= PHRASE_UNITS:
        return "runaway"
    nearby = text[max(0, gap.start - _LOOP_MEMORY_UNITS) : gap.start + len(gap.heard)]
    return "loop" if said & phrases(nearby) else None


def _sounding_until(seconds: Sequence[float], measures: Measures) -> list[float]:
    if not measures.sounding_s:
        return list(seconds)
    steps = np.arange(len(measures.sounding_s) + 1) * SOUNDING_STEP_S
    return [float(sum_s) for sum_s in np.interp(seconds, steps, np.cumsum([0, *measures.sounding_s]))]


def _quoted(units: Sequence[str]) -> str:
    return " ".join(units[:12]) + (" ..." if units[12:] else "")
