"""The cheap half of listening: from a clip's measures and its text to its faults. Pure."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from twinrun.suites.audio.listening import gaps, voice
from twinrun.suites.audio.listening.damage import Evidence, Stretch, find_damage
from twinrun.suites.audio.listening.measures import WINDOW_S, Measures
from twinrun.suites.audio.listening.reading import Anchor, Heard, Reading, follow, heard_in
from twinrun.suites.audio.listening.results import (
    Fault,
    Finding,
    Kind,
    Listening,
    Sound,
    Window,
    faults_and_signs,
)
from twinrun.suites.audio.listening.seams import seam_fault
from twinrun.suites.audio.listening.words import letters, unit_name, units_of

_SHORTEST_S = 0.1
_MISSING_UNITS = 15  # About a sentence. Whisper itself drops a few words.
_FASTEST_UNITS_A_SECOND = {"word": 4, "character": 7}
_CLOSING_UNITS = 5
_PHRASE_UNITS = 4
_LOOP_MEMORY_S = 20
_BURST_S = 1.8
_FEWEST_FOR_PACE = 10

_MESSAGES: dict[Kind, str] = {
    "noise": "There is noise in place of speech, or over it",
    "rough": "The words can be made out, but the sound is poor",
    "nonsense": "The speech is not the text, or is no language",
    "loop": "The speech repeats itself",
    "silence": "The clip is silent",
    "runaway": "The text has been read, and the clip goes on",
    "fading": "The speech is much quieter than at its start",
    "speeding_up": "The speech is much faster than at its start",
}


def decide(
    measures: Measures, *, text: str | None, capped: bool = False, seams: Sequence[float] = ()
) -> Listening:
    heard = heard_in(measures.words, measures.duration_s)
    meant = units_of(text or "")
    reading = follow(meant, heard, capped=capped) if meant else None
    evidence = [_evidence(sound, measures, heard, reading) for sound in measures.sounds]
    kinds, stretches = find_damage(evidence) if evidence else ([], [])
    windows = [
        _window(seen, kind, bad=any(stretch.first <= at <= stretch.last for stretch in stretches))
        for at, (seen, kind) in enumerate(zip(evidence, kinds, strict=True))
    ]
    faults = _faults(measures, reading, stretches, capped, seams)
    # Damage begins and ends somewhere within the windows beside it.
    damaged = [(start - WINDOW_S, end + WINDOW_S) for start, end in _spans(stretches, measures.sounds)]
    unclear = [*damaged, *((start - 1, end) for start, end in measures.bursts)]
    voiced = [second for second in measures.voiced if not _within(second.second, unclear)]
    between = gaps.gaps_in(reading, heard, measures) if reading else []
    brief = [*_bursts(measures), *gaps.findings(between, meant, measures.duration_s, capped=capped)]
    known = {(fault.kind, fault.onset_s) for fault in faults}
    new = [
        it
        for it in brief
        if (it.fault.kind, it.fault.onset_s) not in known and not _within(it.fault.onset_s, damaged)
    ]
    more, signs = faults_and_signs([*new, *voice.changes(voiced)])
    faults = sorted([*faults, *more], key=lambda fault: fault.onset_s)
    quarter = max(1, len(windows) // 4)
    early, late = _quality(windows[:quarter]), _quality(windows[-quarter:])
    return Listening(
        duration_s=measures.duration_s,
        onset_s=faults[0].onset_s if faults else None,
        faults=faults,
        bad_share=fmean(window.bad for window in windows) if windows else 1.0,
        early_quality=early,
        late_quality=late,
        quality_change=None if early is None or late is None else round(late - early, 3),
        error_rate=reading.error_rate if reading else None,
        error_unit=unit_name(meant or heard.units),
        language=measures.language,
        transcript="".join(word.text for word in measures.words).strip(),
        notes=_notes(measures, reading),
        windows=windows,
        judge=measures.judge,
        signs=tuple(signs),
        strays=tuple(gaps.strays(between, meant)),
        voice=voice.voice_of(voiced),
    )


def _evidence(sound: Sound, measures: Measures, heard: Heard, reading: Reading | None) -> Evidence:
    span = sound.start_s, sound.end_s
    units = heard.between(*span)
    scores = [word.log_probability for word in measures.words if span[0] < word.end_s <= span[1]]
    errors = reading.errors_between(*span) if reading else None
    sounding_s = (sound.end_s - sound.start_s) * (1 - sound.silent_share)
    understood = len(units) >= _FEWEST_FOR_PACE and (errors or 0) < 0.5 and sounding_s > 0
    return Evidence(
        sound=sound,
        words=len(units),
        confidence=fmean(scores) if scores else None,
        error_rate=errors,
        has_text=reading is not None,
        repeated_share=_repeated_share(
            heard.between(sound.start_s - _LOOP_MEMORY_S, sound.end_s), len(units)
        ),
        pace=letters(units) / sounding_s if understood else None,
    )


def _repeated_share(units: list[str], newest: int) -> float:
    phrases = [tuple(units[at : at + _PHRASE_UNITS]) for at in range(len(units) - _PHRASE_UNITS + 1)]
    repeated = [phrases.index(phrase) < at for at, phrase in enumerate(phrases)][-newest:]
    return fmean(repeated) if newest and repeated else 0.0


def _window(seen: Evidence, kind: Kind | None, *, bad: bool) -> Window:
    return Window(
        **seen.sound.model_dump(),
        words=seen.words,
        confidence=None if seen.confidence is None else round(seen.confidence, 3),
        error_rate=None if seen.error_rate is None else round(seen.error_rate, 3),
        fault=kind,
        bad=bad,
    )


def _quality(windows: Sequence[Window]) -> float | None:
    return round(fmean(window.quality for window in windows), 3) if windows else None


def _faults(
    measures: Measures,
    reading: Reading | None,
    stretches: Sequence[Stretch],
    capped: bool,
    seams: Sequence[float],
) -> list[Fault]:
    if measures.duration_s < _SHORTEST_S:
        return [Fault(kind="empty", onset_s=0, message="The clip has no audio.")]
    sounds = measures.sounds
    faults = [_lasting(stretch, sounds, reading) for stretch in stretches]
    # Damage clicks and leaves text unread, which is no second fault.
    damaged = _spans(stretches, sounds)
    clicks = [click for click in measures.clicks if not _within(click, damaged)]
    others = [seam_fault(clicks, seams, measures.duration_s)]
    if reading:
        others += _skips(reading) + ([] if capped else [_truncation(reading, measures.duration_s)])
    faults += [fault for fault in others if fault and not _within(fault.onset_s, damaged)]
    if measures.cut and all(fault.kind != "truncation" for fault in faults):
        message = "The file is cut short: it ends before its own header or frames do."
        faults.append(Fault(kind="truncation", onset_s=measures.duration_s, message=message))
    return faults


def _spans(stretches: Sequence[Stretch], sounds: Sequence[Sound]) -> list[tuple[float, float]]:
    return [(sounds[stretch.first].start_s, sounds[stretch.last].end_s) for stretch in stretches]


def _bursts(measures: Measures) -> Iterator[Finding]:
    for start_s, end_s in measures.bursts:
        message = f"There is a burst of noise for {end_s - start_s:.1f} s."
        yield Finding.of("burst", start_s, message, (end_s - start_s) / _BURST_S)


def _within(second: float, spans: Sequence[tuple[float, float]]) -> bool:
    return any(start <= second <= end for start, end in spans)


def _lasting(stretch: Stretch, sounds: Sequence[Sound], reading: Reading | None) -> Fault:
    kind, first, end_s = stretch.kind, sounds[stretch.first], sounds[stretch.last].end_s
    if reading and reading.anchors and kind not in ("rough", "fading", "speeding_up"):
        last = reading.anchors[-1]
        if len(reading.meant) - last.meant <= _CLOSING_UNITS and last.second <= first.end_s:
            kind = "runaway"
    until = "the end" if stretch.last == len(sounds) - 1 else f"{end_s:.0f} s"
    return Fault(kind=kind, onset_s=first.start_s, message=f"{_MESSAGES[kind]}, until {until}.")


def _missing(reading: Reading, before: Anchor, after: Anchor) -> int:
    """The units between two anchors, if they are too many to have been said in the time between them."""
    between = after.meant - before.meant - 1
    sayable = (after.second - before.second) * _FASTEST_UNITS_A_SECOND[unit_name(reading.meant[:100])]
    return between if between - sayable >= min(_MISSING_UNITS, len(reading.meant) / 3) else 0


def _skips(reading: Reading) -> list[Fault | None]:
    unit = unit_name(reading.meant)
    return [
        Fault(
            kind="skip", onset_s=round(before.second, 1), message=f"{count} {unit}s of the text are left out."
        )
        for before, after in pairwise([Anchor(-1, 0), *reading.anchors])
        if after.meant - before.meant > 1 and (count := _missing(reading, before, after))
    ]


def _truncation(reading: Reading, duration_s: float) -> Fault | None:
    last = reading.anchors[-1] if reading.anchors else Anchor(-1, 0)
    if not (count := _missing(reading, last, Anchor(len(reading.meant), duration_s))):
        return None
    whole = f"{len(reading.meant):,} {unit_name(reading.meant)}s"
    message = f"The clip ends with {count:,} of the text's {whole} unread."
    return Fault(kind="truncation", onset_s=round(duration_s, 1), message=message)


def _notes(measures: Measures, reading: Reading | None) -> list[str]:
    notes = []
    if reading is None:
        notes.append(
            "With no text, truncation, skips, restarts, runaway and fluent wrong words cannot be heard."
        )
    if measures.language not in (None, "en"):
        notes.append(f"The limits were set on English, and this clip was heard as {measures.language!r}.")
    return notes
