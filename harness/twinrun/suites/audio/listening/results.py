"""What listening to one clip finds."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from twinrun.records.values import Value

FALSE_ALARM_RATE = 0.075
"""The share of sound clips that a test over many clips should assume to be given a fault.

It is three times the scorer's goal of 1 in 40. docs/listen.md says how far measurements bear it out.
"""

_SIGN = 0.75  # Of a check's limit.

Kind = Literal[
    "empty",
    "noise",
    "rough",
    "nonsense",
    "loop",
    "silence",
    "truncation",
    "skip",
    "runaway",
    "seam_cuts",
    "fading",
    "speeding_up",
    "burst",
    "restart",
    "voice_drift",
    "other_voice",
    "crosstalk",
]


class JudgeRecord(Value):
    """Scores can be compared only when their judges' records are equal."""

    whisper: str
    whisper_revision: str
    """The hub's commit, or `sha256:` and a hash of the folder's files."""
    dnsmos_sha256: str
    libraries: dict[str, str]
    scorer_version: int


class Fault(Value):
    kind: Kind
    onset_s: float
    message: str


class Finding(NamedTuple):
    fault: Fault
    severity: float
    """0 is ordinary, and 1 is the limit of the check that found it."""

    @classmethod
    def of(cls, kind: Kind, onset_s: float, message: str, severity: float) -> "Finding":
        return cls(Fault(kind=kind, onset_s=round(onset_s, 1), message=message), severity)


def faults_and_signs(findings: Iterable[Finding]) -> tuple[list[Fault], list[Fault]]:
    in_order = sorted(findings, key=lambda found: found.fault.onset_s)
    faults = [found.fault for found in in_order if found.severity >= 1]
    return faults, [found.fault for found in in_order if _SIGN <= found.severity < 1]


class Stray(Value):
    """A phrase that was heard where the text does not have it. Most are Whisper's own mistakes."""

    onset_s: float
    words: str


class Voice(Value):
    pitch_hz: float
    timbre: list[float]
    """The shape of the spectrum where there is voice, as a mel cepstrum in dB."""
    spread: list[float]
    """From second to second: of the pitch in semitones, and then of each number of the timbre."""


class Sound(Value):
    """What is measured of one window."""

    start_s: float
    end_s: float
    quality: float
    """DNSMOS's opinion score, from 1 to 5."""
    level_db: float
    """Of its loud parts, relative to full scale."""
    silent_share: float
    flatness: float
    """Of the spectrum: near 0 for speech and 0.56 for white noise."""
    repetition: float
    """Near 1 when the sound is a copy of what came just before."""
    clarity: float | None = None
    """DNSMOS's score for undistorted speech, from 1 to 5. Only the first three windows of speech have it."""


class Window(Sound):
    words: int
    confidence: float | None
    """Whisper's mean log-probability of the words; None without words."""
    error_rate: float | None
    """Against the text, at most 1; None without a text, or with nothing said or due."""
    fault: Kind | None
    bad: bool
    """Whether it is part of sustained damage."""


class Listening(Value):
    duration_s: float
    onset_s: float | None
    """Of the first fault; None for a sound clip."""
    faults: list[Fault]
    bad_share: float
    """Of the windows; 1 for a clip that has none. Truncation leaves no bad window."""
    early_quality: float | None
    late_quality: float | None
    """The mean quality of the first and of the last quarter of the windows; None without windows."""
    quality_change: float | None
    """Late minus early."""
    error_rate: float | None
    """Of the whole transcript; None without a text. Insertions can take it above 1."""
    error_unit: Literal["word", "character"]
    language: str | None
    transcript: str
    notes: list[str]
    """What could not be checked, and why."""
    windows: list[Window]
    judge: JudgeRecord
    signs: tuple[Fault, ...] = ()
    """Too faint to be faults. They count only across the clips of a run."""
    strays: tuple[Stray, ...] = ()
    voice: Voice | None = None
    """None with too little voiced speech."""
