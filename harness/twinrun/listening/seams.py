"""Find audio that was lost or broken where the chunks of a stream were joined.

Neither model hears 23 ms cut from every seam. Speech has clicks of its own, but they keep no beat.
"""

from bisect import bisect_left
from collections.abc import Sequence

from scipy.stats import binom

from twinrun.listening.results import Fault

_CLICK = 2.0
_SLACK_S = 0.0016  # A click is timed to the millisecond.
_PERIOD_S = (0.15, 6.0)
_BEATS = 8
_MISSED_BEATS = 4  # A cut in a pause, or in a hiss, leaves no click.
_CHANCE = 1e-6
_FEWEST_SEAMS = 4


def seam_fault(
    clicks: Sequence[tuple[float, float]], seams: Sequence[float], duration_s: float
) -> Fault | None:
    seconds = [second for second, strength in clicks if strength >= _CLICK]
    return _at_seams(seconds, sorted(seams), duration_s) or _on_a_beat(seconds)


def _at_seams(clicks: list[float], seams: list[float], duration_s: float) -> Fault | None:
    """Looks for a seam from which on too many of them have a click for chance."""
    if not clicks:
        return None
    chance = min(1.0, 2 * _SLACK_S * len(clicks) / duration_s)
    broken = [number for number, seam in enumerate(seams) if _click_at(clicks, seam) is not None]
    tails = [
        (
            float(binom.logsf(len(broken) - before - 1, len(seams) - first, chance)),
            first,
            len(broken) - before,
        )
        for before, first in enumerate(broken[: max(0, len(broken) - _FEWEST_SEAMS + 1)])
    ]
    if not tails:
        return None
    _, first, count = min(tails)
    if binom.sf(count - 1, len(seams) - first, chance) > _CHANCE:
        return None
    message = f"The waveform breaks at {count} of the {len(seams) - first} seams from here on."
    return Fault(kind="seam_cuts", onset_s=round(seams[first], 1), message=message)


def _on_a_beat(clicks: list[float]) -> Fault | None:
    shortest, longest = _PERIOD_S
    for first in clicks:
        for second in clicks[bisect_left(clicks, first + shortest) : bisect_left(clicks, first + longest)]:
            if period := _period(clicks, first, second):
                start = _first_beat(clicks, first, period)
                message = f"The waveform breaks on a beat of {period:.2f} s, like a stream with cut seams."
                return Fault(kind="seam_cuts", onset_s=round(start, 1), message=message)
    return None


def _period(clicks: list[float], first: float, last: float) -> float | None:
    """The time between two clicks, if the following ones keep to it."""
    periods = 1
    for _ in range(_BEATS - 2):
        period = (last - first) / periods
        if not (found := _next_beat(clicks, last, period)):
            return None
        last, periods = found[0], periods + found[1]
    return (last - first) / periods


def _first_beat(clicks: list[float], beat: float, period: float) -> float:
    while found := _next_beat(clicks, beat, -period):
        beat = found[0]
    return beat


def _next_beat(clicks: list[float], beat: float, period: float) -> tuple[float, int] | None:
    for periods in range(1, _MISSED_BEATS + 2):
        if (click := _click_at(clicks, beat + periods * period)) is not None:
            return click, periods
    return None


def _click_at(clicks: list[float], second: float) -> float | None:
    at = bisect_left(clicks, second - _SLACK_S)
    return clicks[at] if at < len(clicks) and clicks[at] <= second + _SLACK_S else None
