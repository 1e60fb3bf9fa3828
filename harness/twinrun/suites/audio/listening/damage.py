"""Say which windows are damaged and how, and where damage lasts.

Each check gives a window a severity: 0 is ordinary, and 1 is the check's limit.
The limits were set on a tuning voice of `benchmarks/listening.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from twinrun.suites.audio.listening.results import Kind, Sound

_OPENING_WINDOWS = 6
_SILENT_SHARE = 0.9
LOWEST_QUALITY = 3.0
_LOWEST_CLARITY = 3.0
_QUALITY_DROP = 0.45
_FLATNESS = 0.2
_REPETITION = 0.7
_REPEATED_WORDS = 0.6
_ERROR_RATE = 0.55
_LOWEST_CONFIDENCE = -1.0
_CONFIDENCE_DROP = 0.45
_FADE_DB = 10.0
_SPEED_UP = 0.25
# Damage that comes on slowly began where it first had this severity, which sound windows seldom reach.
_FIRST_SIGN = {"quality": 0.65, "words": 0.65, "level": 0.3, "pace": 0.5}
_RAMP_WINDOWS = 4


@dataclass(frozen=True)
class Evidence:
    """About one window."""

    sound: Sound
    words: int
    confidence: float | None
    error_rate: float | None
    has_text: bool
    repeated_share: float
    """Of its phrases, those that were also heard shortly before."""
    pace: float | None
    """Letters a second; None where too little was understood."""

    @property
    def silent(self) -> bool:
        return self.sound.silent_share >= _SILENT_SHARE


@dataclass(frozen=True)
class Stretch:
    """Windows from `first` to `last`, both included."""

    kind: Kind
    first: int
    last: int


@dataclass(frozen=True)
class _Opening:
    """Voices differ by more than damage does, so a clip is held to its own start."""

    quality: float
    poor_quality: float
    """At or below which a window is rough, whatever came before it."""
    level_db: float
    confidence: float
    pace: float | None


def find_damage(windows: Sequence[Evidence]) -> tuple[list[Kind | None], list[Stretch]]:
    """Each window's fault, and the stretches in which damage lasts."""
    opening = _opening(windows)
    severities = [_severities(window, opening) for window in windows]
    kinds = [_kind(window, found) for window, found in zip(windows, severities, strict=True)]
    stretches: list[Stretch] = []
    for run in _runs(kinds):
        if _lasts(run, kinds):
            earliest = stretches[-1].last + 1 if stretches else 0
            stretches.append(_stretch(run, kinds, severities, earliest))
    return kinds, stretches


def _opening(windows: Sequence[Evidence]) -> _Opening:
    heard = [window for window in windows if not window.silent] or list(windows)
    first = heard[: max(1, min(_OPENING_WINDOWS, len(heard) // 2))]
    paces = [window.pace for window in first if window.pace]
    quality = median(window.sound.quality for window in first)
    clarities = [window.sound.clarity for window in windows if window.sound.clarity is not None]
    # After a distorted start, only what is clearly better than that is sound.
    distorted = bool(clarities) and median(clarities) <= _LOWEST_CLARITY
    return _Opening(
        quality=quality,
        poor_quality=max(LOWEST_QUALITY, quality + _QUALITY_DROP) if distorted else LOWEST_QUALITY,
        level_db=median(window.sound.level_db for window in first),
        confidence=median(window.confidence or 0 for window in first),
        pace=median(paces) if len(paces) >= _OPENING_WINDOWS // 2 else None,
    )


def _severities(window: Evidence, opening: _Opening) -> dict[str, float]:
    sound = window.sound
    if window.silent:
        return {"level": (opening.level_db - sound.level_db) / _FADE_DB}
    too_poor = sound.quality <= opening.poor_quality
    return {
        "quality": max((opening.quality - sound.quality) / _QUALITY_DROP, float(too_poor)),
        "words": _misreading(window, opening),
        "level": (opening.level_db - sound.level_db) / _FADE_DB,
        "pace": (window.pace / opening.pace - 1) / _SPEED_UP if window.pace and opening.pace else 0,
    }


def _misreading(window: Evidence, opening: _Opening) -> float:
    if not window.words:
        return float(window.sound.silent_share < 0.5)
    if window.has_text:
        return (window.error_rate or 0) / _ERROR_RATE
    confidence = window.confidence or 0
    beyond_doubt = confidence <= _LOWEST_CONFIDENCE or _loops(window)
    return max((opening.confidence - confidence) / _CONFIDENCE_DROP, float(beyond_doubt))


def _loops(window: Evidence) -> bool:
    return window.sound.repetition >= _REPETITION or window.repeated_share >= _REPEATED_WORDS


def _kind(window: Evidence, severities: dict[str, float]) -> Kind | None:
    failed = {check for check, severity in severities.items() if severity >= 1}
    if window.silent:
        return "silence"
    if failed & {"words", "quality"} and window.sound.flatness >= _FLATNESS:
        return "noise"
    if "words" in failed:
        # On noise, it is Whisper that repeats itself.
        if window.sound.repetition >= _REPETITION or ("quality" not in failed and _loops(window)):
            return "loop"
        return "noise" if "quality" in failed else "nonsense"
    named: dict[str, Kind] = {"level": "fading", "pace": "speeding_up", "quality": "rough"}
    return next((kind for check, kind in named.items() if check in failed), None)


def _runs(kinds: Sequence[Kind | None]) -> list[list[int]]:
    """The numbers of damaged windows, in groups that one sound window does not part."""
    runs: list[list[int]] = []
    for number, kind in enumerate(kinds):
        if kind and runs and number - runs[-1][-1] <= 2:
            runs[-1].append(number)
        elif kind:
            runs.append([number])
    return runs


def _lasts(run: list[int], kinds: Sequence[Kind | None]) -> bool:
    """Two windows in a row, or three in all. A reader hurries through a sentence now and then."""
    if len(run) >= 3 or len(run) == len(kinds):
        return True
    return len(run) == 2 and run[1] - run[0] == 1 and all(kinds[at] != "speeding_up" for at in run)


def _stretch(
    run: list[int], kinds: Sequence[Kind | None], severities: Sequence[dict[str, float]], earliest: int
) -> Stretch:
    found = [kind for at in run if (kind := kinds[at])]
    check = max(severities[run[0]], key=severities[run[0]].__getitem__)
    first = run[0]
    while (
        first > max(earliest, run[0] - _RAMP_WINDOWS)
        and severities[first - 1].get(check, 0) >= _FIRST_SIGN[check]
    ):
        first -= 1
    return Stretch(max(found, key=found.count), first, run[-1])
