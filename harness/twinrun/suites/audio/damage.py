"""What an arm's scored clips add up to: whether its speech decays, and what keeps that from being known."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, cast

from pydantic import JsonValue

from twinrun.records.failures import Diagnosis, Failure
from twinrun.records.samples import Sample
from twinrun.statistics import clips
from twinrun.suites.audio.listening import FALSE_ALARM_RATE, Fault, Listening
from twinrun.suites.audio.listening.results import Voice
from twinrun.suites.audio.listening.together import FEWEST_VOICES
from twinrun.suites.audio.listening.voice import unlikeness

Outcome = Literal["sound", "damaged", "too_short"]

_NO_AUDIO = ("empty", "not_audio")
_MOST_TOO_SHORT = 0.25
_NO_AUDIO_HINT = "By chat, the server needs --omni and a model that speaks. A TTS model needs `chat: false`."


@dataclass(frozen=True)
class Heard:
    """One arm's clips."""

    count: int
    too_short: int
    kinds: list[str]
    onsets: list[float]
    """Both of each damaged clip's first fault."""
    signs: Sequence[Fault] = ()
    """The first of each clip that has signs and no fault."""
    voices: Mapping[str, Sequence[Voice]] = field(default_factory=dict)
    """Of the clips with no fault, by the speaker that was asked for."""

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Heard":
        details = [sample.detail for sample in samples if "outcome" in sample.detail]
        damaged = [detail for detail in details if detail["outcome"] == "damaged"]
        signs: list[Fault] = []
        voices: dict[str, list[Voice]] = {}
        for detail in details:
            if detail["outcome"] != "damaged" and "listening" in detail:
                heard = Listening.model_validate(detail["listening"])
                signs += heard.signs[:1]
                if heard.voice:
                    voices.setdefault(str(detail.get("speaker")), []).append(heard.voice)
        return cls(
            count=len(details),
            too_short=sum(detail["outcome"] == "too_short" for detail in details),
            kinds=[str(detail["fault"]) for detail in damaged],
            onsets=[cast("float", detail["onset_s"]) for detail in damaged],
            signs=signs,
            voices=voices,
        )

    @property
    def damaged(self) -> int:
        return len(self.kinds)

    @property
    def suspect(self) -> clips.Tally:
        return clips.Tally(self.damaged + len(self.signs), self.count)

    def decays(self, alpha: float, other: "Heard | None" = None) -> bool:
        # A clip that ended early is no evidence that the other arm would have lasted.
        against = clips.Tally(other.damaged + other.too_short, other.count) if other else None
        return self.count >= clips.fewest(alpha) and clips.decays(
            clips.Tally(self.damaged, self.count), against, false_alarm_rate=FALSE_ALARM_RATE, alpha=alpha
        )


def failure(arm: Heard, sound: Heard | None, alpha: float) -> Failure | None:
    if not arm.decays(alpha, sound):
        return _faint_failure(arm, sound, alpha) if sound else None
    kind = Counter(arm.kinds).most_common(1)[0][0]
    against = f", against {sound.damaged} of {sound.count} on the other arm" if sound else ""
    if kind in _NO_AUDIO:
        line = f"{sum(map(arm.kinds.count, _NO_AUDIO))} of {arm.count} replies hold no audio ({kind})"
        # A protocol under which the other arm speaks is not at fault.
        hint = None if sound else _NO_AUDIO_HINT
        found = Diagnosis(cause="config" if hint else "unknown", line=line, hint=hint, signature="no_audio")
        return Failure(kind="collapsed", diagnosis=found)
    return _decayed(f"{arm.damaged} of {arm.count} clips are damaged{against}", arm.kinds, arm.onsets)


def _faint_failure(arm: Heard, sound: Heard, alpha: float) -> Failure | None:
    # A clip that ended early had less time to show a sign.
    other = clips.Tally(min(sound.suspect.damaged + sound.too_short, sound.count), sound.count)
    if not (arm.signs and clips.leans(arm.suspect, other, alpha)):
        return None
    return _decayed(
        f"{arm.suspect.damaged} of {arm.count} clips have a fault or a faint sign of one, "
        f"against {sound.suspect.damaged} of {sound.count} on the other arm",
        [*arm.kinds, *(sign.kind for sign in arm.signs)],
        [*arm.onsets, *(sign.onset_s for sign in arm.signs)],
    )


def _decayed(count: str, kinds: Sequence[str], onsets: Sequence[float]) -> Failure:
    kind = Counter(kinds).most_common(1)[0][0]
    onset = median(onset for own, onset in zip(kinds, onsets, strict=True) if own == kind)
    line = f"{count}; most by {kind}, from about {onset:.0f} s"
    return Failure(kind="decayed", diagnosis=Diagnosis(cause="unknown", line=line, signature="decayed"))


def doubt(before: Heard, after: Heard, seconds: float, alpha: float) -> str | None:
    """`before` has no clips if it never served."""
    if after.count < (fewest := clips.fewest(alpha)):
        return (
            f"speech has too few clips: {after.damaged} of {after.count} are damaged after. "
            f"It takes {fewest} an arm to show that all of them decay, and {clips.CLIPS} that a third do."
        )
    for role, arm in (("After", after), ("Before", before)):
        if arm.too_short > _MOST_TOO_SHORT * arm.count and not arm.decays(alpha):
            return (
                f"{role} ended {arm.too_short} of {arm.count} clips before the {seconds:g} s under test. "
                "Longer texts or prompts in `data`, or fewer `seconds`, would decide it."
            )
    if after.decays(alpha):
        return (
            f"After has {after.damaged} damaged clips of {after.count}, which is more than false alarms "
            f"explain but not clearly more than before's {before.damaged}. More clips would decide it."
        )
    was, now = _strangers(before, before), _strangers(after, before)
    if clips.leans(now, was, alpha) and not before.decays(alpha):
        return (
            f"After speaks {now.damaged} of {now.clips} clips in a voice that is not before's. "
            "Listen to a clip of each, to tell whether that is meant."
        )
    return None


def _strangers(arm: Heard, usual: Heard) -> clips.Tally:
    distances = [
        distance
        for speaker, voices in arm.voices.items()
        if len(usual.voices.get(speaker, ())) >= FEWEST_VOICES
        for distance in unlikeness(voices, usual.voices[speaker])
    ]
    return clips.Tally(sum(distance >= 1 for distance in distances), len(distances))


def figures(arm: Heard, role: str) -> dict[str, JsonValue]:
    found: dict[str, JsonValue] = {f"damaged_{role}": arm.damaged}
    if arm.too_short:
        found[f"too_short_{role}"] = arm.too_short
    if arm.damaged:
        found |= {f"onset_{role}_s": round(median(arm.onsets), 1), f"faults_{role}": dict(Counter(arm.kinds))}
    if arm.signs:
        found[f"signs_{role}"] = dict(Counter(sign.kind for sign in arm.signs))
    return found
