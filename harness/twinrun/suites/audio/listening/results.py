"""What listening to one clip finds."""

from typing import Literal

from twinrun.records.values import Value

FALSE_ALARM_RATE = 0.075
"""The share of sound clips that a test over many clips should assume to be given a fault.

It is three times the scorer's goal of 1 in 40. docs/listen.md says how far measurements bear it out.
"""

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
