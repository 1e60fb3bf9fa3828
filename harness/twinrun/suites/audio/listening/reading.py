"""Follow the text through what Whisper heard: where in time it is read, misread and left out."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from twinrun.suites.audio.listening.judge import Word
from twinrun.suites.audio.listening.words import Step, align, error_rate, spoken_length, units_of

_ANCHOR_UNITS = 3  # Fewer in a row also match by chance.


@dataclass(frozen=True)
class Heard:
    units: list[str]
    seconds: list[float]
    """When each unit ends, in order."""

    def between(self, start_s: float, end_s: float) -> list[str]:
        return self.units[bisect_left(self.seconds, start_s) : bisect_left(self.seconds, end_s)]


@dataclass(frozen=True)
class Anchor:
    """A unit of the text that was surely said, and when."""

    meant: int
    second: float


@dataclass(frozen=True)
class Reading:
    meant: list[str]
    steps: list[Step]
    """For as much of the text as the clip gets to."""
    seconds: list[float]
    """Of each step."""
    anchors: list[Anchor]
    error_rate: float | None

    def errors_between(self, start_s: float, end_s: float) -> float | None:
        steps = self.steps[bisect_left(self.seconds, start_s) : bisect_left(self.seconds, end_s)]
        return sum(step.kind != "equal" for step in steps) / len(steps) if steps else None


def heard_in(words: Sequence[Word], duration_s: float) -> Heard:
    """Units can span Whisper's words, as in "twenty one", so they are found in the whole and then timed."""
    units = units_of("".join(word.text for word in words))
    pieces = [(unit, word.end_s) for word in words for unit in units_of(word.text)]
    if not pieces:
        return Heard([], [])
    steps = align([unit for unit, _ in pieces], units)
    ends = [pieces[min(step.meant, len(pieces) - 1)][1] for step in steps if step.kind != "delete"]
    return Heard(units, np.maximum.accumulate(np.minimum(ends, duration_s - 0.001)).tolist())


def follow(meant: list[str], heard: Heard, *, capped: bool) -> Reading:
    # Aligned with all of the text, the last words of a clip that stops early would match far ahead.
    reached = spoken_length(meant, heard.units)
    steps = align(meant[:reached], heard.units)
    seconds = _timed(steps, heard)
    unspoken = [] if capped and reached else [Step("delete", at, 0) for at in range(reached, len(meant))]
    return Reading(meant, steps, seconds, _anchors(steps, seconds, len(meant)), error_rate(steps + unspoken))


def _timed(steps: Sequence[Step], heard: Heard) -> list[float]:
    """What was left out is spread between its neighbours."""
    if not heard.units:
        return []
    said = [number for number, step in enumerate(steps) if step.kind != "delete"]
    return [float(second) for second in np.interp(range(len(steps)), [-1, *said], [0, *heard.seconds])]


def _anchors(steps: Sequence[Step], seconds: Sequence[float], length: int) -> list[Anchor]:
    anchors = []
    for equal, group in groupby(zip(steps, seconds, strict=True), lambda pair: pair[0].kind == "equal"):
        run = [Anchor(step.meant, second) for step, second in group]
        if equal and len(run) >= min(_ANCHOR_UNITS, (length + 1) // 2):
            anchors += run
    return anchors
