"""The clips of the listening benchmark, each measured once."""

import hashlib
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.speech_damage import DAMAGES, damaged
from benchmarks.voices import RATE, TEXTS, VOICES, read_for
from twinrun.records.values import Value
from twinrun.suites.audio.listening.audio import Samples, read_clip
from twinrun.suites.audio.listening.judge import Hearing, Judge, Word
from twinrun.suites.audio.listening.measures import Measures, measure
from twinrun.suites.audio.listening.weights import Weights

TUNING_VOICE, *HELD_OUT_VOICES = VOICES
TUNING_TEXTS = ("ferry", "bread")
HELD_OUT_TEXTS = ("council", "fox", "mountain", "outage", "tides")
SECONDS = 300
SOUND_CLIPS = 40
_SLOWNESS = (1.0, 0.9, 1.1, 1.0)  # Of each take.
# Takes 0 to 3 of these voices were heard before the check of a clip's start was written.
_HELD_OUT_TAKES = range(4, 8)
_ONSET_S = (200, 260)
_FROM_THE_START = ("rough", "shuffled")


@dataclass(frozen=True)
class Case:
    voice: str
    text: str
    take: int
    damage: str | None = None
    onset_s: float = 0

    @property
    def name(self) -> str:
        damage = f"-{self.damage}-{self.onset_s:g}".replace(" ", "-") if self.damage else ""
        return f"{self.voice}-{self.text}-{self.take}{damage}"


class Measured(Value):
    text: str
    onset_s: float | None
    """The truth."""
    measures: Measures


class RememberingJudge(Judge):
    """A damaged clip starts as its sound twin does, and Whisper need not hear those minutes again."""

    def __init__(self, weights: Weights, folder: Path) -> None:
        super().__init__(weights)
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def hear(self, passages: Sequence[Samples], language: str) -> list[Hearing]:
        paths = [self._folder / hashlib.sha256(passage.tobytes()).hexdigest() for passage in passages]
        new = {path: passage for path, passage in zip(paths, passages, strict=True) if not path.exists()}
        for path, hearing in zip(new, super().hear(list(new.values()), language), strict=True):
            _keep(path, json.dumps(hearing))
        kept = [json.loads(path.read_bytes()) for path in paths]
        return [Hearing([Word(*word) for word in words], finished) for words, finished in kept]


def tuning_cases() -> list[Case]:
    return list(_first_takes([TUNING_VOICE], TUNING_TEXTS, 0))


def held_out_cases(sound: int = SOUND_CLIPS) -> list[Case]:
    """The damaged clips, their sound twins, and further takes until `sound` are sound."""
    first = list(_first_takes(HELD_OUT_VOICES, HELD_OUT_TEXTS, _HELD_OUT_TAKES[0]))
    further = product(_HELD_OUT_TAKES[1:], HELD_OUT_TEXTS, HELD_OUT_VOICES)
    wanted = max(0, sound - sum(not case.damage for case in first))
    return first + [Case(voice, text, take) for take, text, voice in further][:wanted]


def _first_takes(voices: Sequence[str], texts: Sequence[str], take: int) -> Iterator[Case]:
    """Each voice reads each text, and gets each kind of damage once."""
    random = np.random.default_rng(take)
    for voice in voices:
        yield from (Case(voice, text, take) for text in texts)
        for number, damage in enumerate(DAMAGES):
            yield Case(voice, texts[number % len(texts)], take, damage, round(random.uniform(*_ONSET_S), 1))
        yield from (Case(voice, texts[0], take, damage) for damage in _FROM_THE_START)


def sound_speech(case: Case) -> tuple[str, Samples]:
    """A text that ends too soon goes on with the next one."""
    texts = TUNING_TEXTS if case.text in TUNING_TEXTS else HELD_OUT_TEXTS
    text = TEXTS[case.text] + TEXTS[texts[(texts.index(case.text) + 1) % len(texts)]]
    return read_for(SECONDS, text, case.voice, take=case.take, slowness=_SLOWNESS[case.take % len(_SLOWNESS)])


def measured(case: Case, judge: Judge, folder: Path) -> Measured:
    kept = folder / f"{case.name}.json"
    if not kept.exists():
        text, samples = sound_speech(case)
        onset_s = len(samples) / RATE if case.damage == "runaway" else case.onset_s if case.damage else None
        if case.damage:
            samples = damaged(samples, case.damage, case.onset_s, case.voice)
        wav = io.BytesIO()
        soundfile.write(wav, samples.clip(-1, 1), RATE, "PCM_16", format="WAV")
        measures = measure(read_clip(wav.getvalue()), judge, "en")
        _keep(kept, Measured(text=text, onset_s=onset_s, measures=measures).model_dump_json())
    return Measured.model_validate_json(kept.read_bytes())


def _keep(path: Path, content: str) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(content)
    partial.rename(path)
