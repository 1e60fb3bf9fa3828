"""Find audio that was lost or broken where the chunks of a stream were joined.

Neither model hears 23 ms cut from every seam. Speech has clicks of its own, but they keep no beat.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice

from scipy.stats import binom

from twinrun.suites.audio.listening.results import Fault

_SLACK_S = 0.0008
_PERIOD_S = (0.15, 6.0)
_BEATS = 6
_MISSED_BEATS = 8  # Half of all cuts leave no click: those in a pause or a hiss.
_CHAINS_COMPARED = 12
_CHANCE = 1e-6
_FEWEST_SEAMS = 4


def seam_fault(clicks: list[float], seams: Sequence[float], duration_s: float) -> Fault | None:
    return _at_seams(clicks, sorted(seams), duration_s) or _on_a_beat(clicks)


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
    # The first chain may have caught only every second beat.
    chains = list(islice(_chains(clicks), _CHAINS_COMPARED))
    if not chains:
        return None
    beats, period = max(chains, key=lambda chain: len(chain[0]))
    message = f"The waveform breaks on a beat of {period:.2f} s, like a stream with cut seams."
    return Fault(kind="seam_cuts", onset_s=round(min(beats), 1), message=message)


def _chains(clicks: list[float]) -> Iterator[tuple[list[float], float]]:
    """Clicks that keep to the time between two of them, and that time."""
    shortest, longest = _PERIOD_S
    for first in clicks:
        for second in clicks[bisect_left(clicks, first + shortest) : bisect_left(clicks, first + longest)]:
            later, period = _keeping_time(clicks, first, second - first)
            if len(later) >= _BEATS - 1:
                earlier, _ = _keeping_time(clicks, first, -period)
                yield [*earlier, first, *later], period


def _keeping_time(clicks: list[float], first: float, period: float) -> tuple[list[float], float]:
    """The clicks on the beats after `first`, each of which makes the period more exact."""
    found: list[float] = []
    beat = last_hit = 0
    while (beat := beat + 1) <= last_hit + _MISSED_BEATS + 1:
        if (click := _click_at(clicks, first + beat * period)) is not None:
            found.append(click)
            last_hit, period = beat, (click - first) / beat
    return found, period


def _click_at(clicks: list[float], second: float) -> float | None:
    at = bisect_left(clicks, second - _SLACK_S)
    return clicks[at] if at < len(clicks) and clicks[at] <= second + _SLACK_S else None
