"""How often `twinrun listen` catches damaged speech and flags sound speech, beside whole-clip gates.

Run it with `python -m benchmarks.listening FOLDER`. Measures are kept in FOLDER, so that an interrupted run
goes on where it stopped and a changed limit costs seconds; after a change to what is measured, use a new
one. docs/listen.md has the method and the figures.
"""

import argparse
import math
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.stats import beta

from benchmarks.listening_clips import (
    SECONDS,
    SOUND_CLIPS,
    Case,
    RememberingJudge,
    held_out_cases,
    measured,
    tuning_cases,
)
from benchmarks.listening_runs import RUNS, alarm_rate
from benchmarks.speech_damage import CHUNK, DAMAGES, LOST
from benchmarks.speech_slips import SLIPS
from benchmarks.voices import RATE, TEXTS
from twinrun.suites.audio.listening import FALSE_ALARM_RATE, Listening
from twinrun.suites.audio.listening.faults import decide
from twinrun.suites.audio.listening.together import FEWEST_VOICES, Member, heard_together
from twinrun.suites.audio.listening.weights import find_whisper
from twinrun.suites.audio.listening.words import units_of
from twinrun_service.settings import load_settings

GATE = 0.8
ONSET_S = 15


@dataclass(frozen=True)
class Scored:
    case: Case
    onset_s: float | None
    found: Listening
    """As the suite finds it among other clips, but not told of seams."""
    as_streamed: Listening
    without_text: Listening
    cosine: float
    weighted_cosine: float

    @property
    def onset_error_s(self) -> float:
        if self.found.onset_s is None or self.onset_s is None:
            return math.inf
        return abs(self.found.onset_s - self.onset_s)

    @property
    def in_time(self) -> bool:
        return self.onset_error_s <= (
            slip.slack_s if (slip := SLIPS.get(self.case.damage or "")) else ONSET_S
        )

    @property
    def named(self) -> bool:
        faults, damage = self.found.faults, self.case.damage
        return bool(faults and damage and faults[0].kind in (SLIPS.get(damage) or DAMAGES[damage]).kinds)


def similarities(text: str, transcript: str) -> tuple[float, float]:
    """vllm-omni's gate: the cosine of character trigrams, and the same with its later weight for length."""
    meant, heard = (" ".join(units_of(side)) for side in (text, transcript))
    ours, theirs = (Counter(side[at : at + 3] for at in range(len(side) - 2)) for side in (meant, heard))
    norms = math.hypot(*ours.values()) * math.hypot(*theirs.values())
    cosine = sum(count * theirs[gram] for gram, count in ours.items()) / norms if norms else 0.0
    return cosine, cosine * 2 * min(len(meant), len(heard)) / (len(meant) + len(heard))


def score(cases: Sequence[Case], folder: Path) -> list[Scored]:
    settings = load_settings()
    judge = RememberingJudge(find_whisper(settings.whisper, settings.cache, print), folder / "heard")
    scored = []
    for number, case in enumerate(cases, start=1):
        print(f"{number}/{len(cases)} {case.name}", file=sys.stderr, flush=True)
        clip = measured(case, judge, folder)
        found = decide(clip.measures, text=clip.text, capped=clip.capped)
        step_s = (CHUNK - LOST * (case.damage == "seam cuts")) / RATE
        seams = np.arange(case.onset_s % step_s, found.duration_s, step_s).tolist()
        streamed = decide(clip.measures, text=clip.text, capped=clip.capped, seams=seams)
        blind = decide(clip.measures, text=None)
        gates = similarities(clip.text, found.transcript)
        scored.append(Scored(case, clip.onset_s, found, streamed, blind, *gates))
    return [replace(clip, found=_in_a_run(clip, clip.case.voice, scored)) for clip in scored]


def _in_a_run(clip: Scored, voice: str, clips: Sequence[Scored]) -> Listening:
    """Beside the sound clips of a voice, and the other texts."""
    sound = [it.found for it in clips if it is not clip and it.case.voice == voice and not it.case.damage]
    unheard = clip.found.model_copy(update={"voice": None, "strays": ()})
    others = [Member(unheard, text) for name, text in TEXTS.items() if name != clip.case.text]
    return heard_together([Member(clip.found, ""), *(Member(it, "") for it in sound), *others])[0]


def _row(label: str, clips: Sequence[Scored]) -> str:
    counts = [
        len(clips),
        sum(bool(clip.found.faults) for clip in clips),
        sum(clip.in_time for clip in clips),
        sum(clip.named for clip in clips),
        sum(bool(clip.as_streamed.faults) for clip in clips),
        sum(bool(clip.without_text.faults) for clip in clips),
        sum(clip.cosine < GATE for clip in clips),
        sum(clip.weighted_cosine < GATE for clip in clips),
    ]
    return f"| {label} | {' | '.join(map(str, counts))} |"


def report(clips: Sequence[Scored]) -> bool:
    """Whether every goal is met."""
    sound = [clip for clip in clips if not clip.case.damage]
    harmed = [clip for clip in clips if clip.case.damage in DAMAGES]
    slipped = [clip for clip in clips if clip.case.damage in SLIPS]
    print("| Damage | Clips | Flagged | Onset | Named | Seams known | No text | Gate | Weighted gate |")
    print("| --- " * 9 + "|")
    for name in DAMAGES:
        print(_row(name, [clip for clip in harmed if clip.case.damage == name and clip.case.onset_s]))
    print(_row("from the start", [clip for clip in harmed if not clip.case.onset_s]))
    print(_row("all lasting damage", harmed))
    for name in SLIPS:
        print(_row(name, [clip for clip in slipped if clip.case.damage == name]))
    print(_row("all short and slow faults", slipped))
    print(_row("sound", sound))
    for clip in clips:
        if not (clip.in_time and clip.named) if clip.case.damage else clip.found.faults or clip.found.signs:
            faults, signs = (
                [(it.kind, it.onset_s) for it in found] for found in (clip.found.faults, clip.found.signs)
            )
            print(f"{clip.case.name}, due at {clip.onset_s}: faults {faults}, signs {signs}")
    alarms = sum(bool(clip.found.faults or clip.as_streamed.faults) for clip in sound)
    limit = beta.ppf(0.95, alarms + 1, len(sound) - alarms)
    print(f"False alarms: below {limit:.3f} with 95% confidence; the suite assumes {FALSE_ALARM_RATE}")
    lengths = [clip.found.duration_s for clip in sound]
    print(f"Sound clips last {min(lengths):.0f} to {max(lengths):.0f} s")
    return (
        fmean(clip.in_time for clip in harmed) >= 0.95
        and fmean(clip.in_time for clip in slipped) >= 0.9
        and alarms <= len(sound) / 40
    )


def report_strangers(clips: Sequence[Scored]) -> None:
    sound = [clip for clip in clips if not clip.case.damage and not clip.found.faults]
    for voice, count in Counter(clip.case.voice for clip in sound).items():
        if count >= FEWEST_VOICES:
            found = [_in_a_run(clip, voice, clips) for clip in sound if clip.case.voice != voice]
            told = sum(bool(heard.faults) for heard in found)
            print(
                f"Whole clips of other voices, each in a run of {voice}: {told} of {len(found)} are flagged"
            )


def report_runs(clips: Sequence[Scored]) -> None:
    by_voice: dict[str, tuple[list[Listening], list[Listening]]] = {}
    for clip in clips:
        by_voice.setdefault(clip.case.voice, ([], []))[bool(clip.case.damage)].append(clip.found)
    voices = [(sound, harmed) for sound, harmed in by_voice.values() if len(sound) > 1 and harmed]
    print(f"Of {RUNS:,} runs, the share with an alarm when:")
    print(f"- both arms are sound: {alarm_rate(voices, 0):.2%}")
    at_worst = alarm_rate(voices, 0, flagged=FALSE_ALARM_RATE)
    print(f"- and {FALSE_ALARM_RATE} of their clips are flagged all the same: {at_worst:.2%}")
    for label, share in (("a third", 1 / 3), ("half", 1 / 2)):
        print(f"- {label} of the clips after decay: {alarm_rate(voices, share):.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tuning", action="store_true", help="the voices on which limits may be set")
    parser.add_argument("--sound", type=int, default=SOUND_CLIPS, help="how many sound clips, from 11 to 41")
    parser.add_argument("--seconds", type=int, default=SECONDS, help="how long each is, from 110 to 240")
    args = parser.parse_args()
    cases = tuning_cases(args.seconds) if args.tuning else held_out_cases(args.sound, args.seconds)
    clips = score(cases, args.folder)
    met = report(clips)
    report_strangers(clips)
    report_runs(clips)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
