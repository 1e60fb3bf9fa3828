"""Draw runs of the `speech` suite from scored clips, and put them to the suite's own tests."""

from collections.abc import Sequence

import numpy as np

from twinrun.records.deltas import Metric
from twinrun.records.verdicts import Verdict
from twinrun.statistics import Rule, paired
from twinrun.statistics.clips import CLIPS
from twinrun.suites.audio import damage
from twinrun.suites.audio.listening import Listening

RUNS = 2000
# As the suite declares them.
_SOUND = Metric(name="sound", primary=True)
_LATE_QUALITY = Metric(name="late_quality", primary=True, tolerance=0.1, unit="MOS")
_RULE = Rule(margin=0.25)

Voice = tuple[Sequence[Listening], Sequence[Listening]]
"""Its sound clips and its damaged ones."""


def alarm_rate(voices: Sequence[Voice], decaying: float, *, flagged: float = 0) -> float:
    """The share of runs in which an arm fails or a metric regresses. Each run has one voice.

    Each clip after decays with the chance `decaying`. `flagged` is the chance of a clip on either arm being
    taken for damaged, beyond what the sound clips show.
    """
    random = np.random.default_rng(0)

    def arm(voice: Voice, chance: float) -> list[Listening]:
        pools = [voice[bool(draw < chance)] for draw in random.random(CLIPS)]
        return [pool[int(random.integers(len(pool)))] for pool in pools]

    drawn = (voices[number % len(voices)] for number in range(RUNS))
    return sum(_alarm(arm(voice, flagged), arm(voice, decaying + flagged)) for voice in drawn) / RUNS


def _alarm(before: Sequence[Listening], after: Sequence[Listening]) -> bool:
    first, second = _heard(before), _heard(after)
    if damage.failure(first, None, _RULE.alpha) or damage.failure(second, first, _RULE.alpha):
        return True
    deltas = (
        paired("speech", metric, [_scores(before, metric)], [_scores(after, metric)], _RULE.shared(2))
        for metric in (_SOUND, _LATE_QUALITY)
    )
    return any(delta and delta.verdict is Verdict.REGRESSED for delta in deltas)


def _heard(clips: Sequence[Listening]) -> damage.Heard:
    faults = [clip.faults[0] for clip in clips if clip.faults]
    signs = [clip.signs[0] for clip in clips if clip.signs and not clip.faults]
    return damage.Heard(len(clips), 0, [it.kind for it in faults], [it.onset_s for it in faults], signs)


def _scores(clips: Sequence[Listening], metric: Metric) -> dict[str, float]:
    return {
        str(number): float(not clip.faults) if metric is _SOUND else clip.late_quality or 0
        for number, clip in enumerate(clips)
    }
