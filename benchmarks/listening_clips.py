"""The clips of the listening benchmark, each measured once."""

import hashlib
import io
import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, product
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from benchmarks.speech_damage import DAMAGES, damaged
from benchmarks.speech_slips import SLIPS, Material
from benchmarks.voices import RATE, TEXTS, VOICES, read_for
from twinrun.records.values import Value
from twinrun.suites.audio.listening.audio import Samples, read_clip
from twinrun.suites.audio.listening.judge import Hearing, Judge, Word
from twinrun.suites.audio.listening.measures import Measures, measure
from twinrun.suites.audio.listening.weights import Weights

TUNING_TEXTS = ("ferry", "bread")
HELD_OUT_TEXTS = ("council", "fox", "mountain", "outage", "tides")
SECONDS = 110
SOUND_CLIPS = 40
_SLOWNESS = (1.0, 0.9, 1.1, 1.0)  # Of each take. Odd takes are lively.
# Some limits were set on the takes before these.
_HELD_OUT_TAKES = range(12, 16)
_LEFT_S = (45, 55)  # After the onset of lasting damage.
_FROM_THE_START = ("rough", "shuffled")
_OPENING_S = 55  # Whisper's passages all move after a fault at the start, so only so much is heard.
_SAME_SEX = {"john": "norman", "kristin": "ljspeech", "cori": "kristin"}


@dataclass(frozen=True)
class Case:
    voice: str
    text: str
    take: int
    damage: str | None = None
    onset_s: float = 0
    """Of lasting damage. A slip draws its own."""
    seconds: int = SECONDS

    @property
    def name(self) -> str:
        damage = f"-{self.damage}-{self.onset_s:g}".replace(" ", "-") if self.damage else ""
        return f"{self.voice}-{self.text}-{self.take}-{self.seconds}{damage}"


class Measured(Value):
    text: str
    onset_s: float | None
    """The truth."""
    capped: bool
    measures: Measures


class RememberingJudge(Judge):
    """A damaged clip starts as its sound twin does, and the models need not hear those minutes again."""

    def __init__(self, weights: Weights, folder: Path) -> None:
        super().__init__(weights)
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def hear(self, passages: Sequence[Samples], language: str) -> list[Hearing]:
        paths = [self._path("words", passage) for passage in passages]
        new = {path: passage for path, passage in zip(paths, passages, strict=True) if not path.exists()}
        for path, hearing in zip(new, super().hear(list(new.values()), language), strict=True):
            _keep(path, json.dumps(hearing))
        kept = [json.loads(path.read_bytes()) for path in paths]
        return [Hearing([Word(*word) for word in words], finished) for words, finished in kept]

    def quality(self, samples: Samples) -> float:
        return float(self._once(super().quality, samples))

    def clarity(self, samples: Samples) -> float:
        return float(self._once(super().clarity, samples))

    def pitch(self, samples: Samples) -> Samples:
        return np.array(self._once(super().pitch, samples), np.float32)

    def _once(self, model: Callable[[Samples], Any], samples: Samples) -> Any:
        if not (path := self._path(model.__name__, samples)).exists():
            _keep(path, json.dumps(np.asarray(model(samples)).tolist()))
        return json.loads(path.read_bytes())

    def _path(self, what: str, samples: Samples) -> Path:
        return self._folder / f"{what}-{hashlib.sha256(samples.tobytes()).hexdigest()}"


def tuning_cases(seconds: int = SECONDS) -> list[Case]:
    takes = [("ljspeech", "ferry", 0), ("ljspeech", "bread", 0), ("norman", "ferry", 0)]
    takes += [("ljspeech", "ferry", 1), ("norman", "bread", 1)]
    sound = [Case(*take, seconds=seconds) for take in takes]
    return [*sound, *_slipped([sound[1:2], sound[4:]]), *_damaged(sound[:2])]


def held_out_cases(sound: int = SOUND_CLIPS, seconds: int = SECONDS) -> list[Case]:
    """The damaged clips, their sound twins, and further takes until `sound` are sound."""
    plain, lively, *_ = _HELD_OUT_TAKES
    groups = [
        [Case(voice, text, take, seconds=seconds) for text in texts]
        for take, texts in ((plain, HELD_OUT_TEXTS[:3]), (lively, HELD_OUT_TEXTS[3:]))
        for voice in ("john", "kristin")
    ]
    # This voice costs several times as much to synthesize.
    groups.append([Case("cori", HELD_OUT_TEXTS[1], plain, seconds=seconds)])
    twins = [case for group in groups for case in group]
    takes = product(HELD_OUT_TEXTS, _HELD_OUT_TAKES, ("john", "kristin"))
    further = [Case(voice, text, take, seconds=seconds) for text, take, voice in takes]
    further = sorted((case for case in further if case not in twins), key=lambda case: case.take // 2)
    harmed = [*_slipped(groups), *_damaged(groups[0]), *_damaged(groups[1])]
    return [*twins, *harmed, *further[: max(0, sound - len(twins))]]


def _slipped(groups: Sequence[Sequence[Case]]) -> Iterator[Case]:
    """Each group gets each kind once."""
    return (replace(twin, damage=slip) for group in groups for slip, twin in zip(SLIPS, cycle(group)))


def _damaged(twins: Sequence[Case]) -> Iterator[Case]:
    random = _random(twins[0])
    for damage, twin in zip(DAMAGES, cycle(twins)):
        yield replace(twin, damage=damage, onset_s=round(twin.seconds - random.uniform(*_LEFT_S), 1))
    yield from (replace(twins[0], damage=damage) for damage in _FROM_THE_START)


def _random(case: Case) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(case.name.encode()))


def sound_speech(case: Case) -> tuple[str, Samples]:
    """Each take begins at another line of the text."""
    lines = TEXTS[case.text].splitlines()
    turn = case.take % len(_SLOWNESS)
    first = turn * len(lines) // len(_SLOWNESS)
    text = "\n".join(lines[first:] + lines[:first])
    return read_for(
        case.seconds, text, case.voice, take=case.take, slowness=_SLOWNESS[turn], lively=turn % 2 == 1
    )


def other_request(case: Case) -> tuple[str, Samples]:
    """The start of the next text, in the same voice."""
    texts = TUNING_TEXTS if case.text in TUNING_TEXTS else HELD_OUT_TEXTS
    text = texts[(texts.index(case.text) + 1) % len(texts)]
    return sound_speech(replace(case, text=text, seconds=5))


def _in_another_voice(case: Case, speech: Samples) -> tuple[Samples, int]:
    """Whole sentences, of 3 s at least. In a plain take of a held-out voice, the other is of its sex."""
    other = next(voice for voice in VOICES[:2] if voice not in (case.voice, _SAME_SEX.get(case.voice)))
    voice = other if case.take % 2 else _SAME_SEX.get(case.voice, other)
    _, opening = sound_speech(replace(case, voice=voice, seconds=4))
    theirs, own = _sentence_ends(opening), _sentence_ends(speech)
    count = min(int(np.searchsorted(theirs, 3 * RATE)), len(theirs) - 1)
    return opening[: theirs[count]], own[count]


def _sentence_ends(speech: Samples) -> list[int]:
    """Nothing but the pause after a sentence is so long a run of zeros."""
    edges = np.flatnonzero(np.diff(speech == 0, prepend=False, append=False)).reshape(-1, 2).tolist()
    return [end for start, end in edges if start and end - start > 0.15 * RATE]


def made(case: Case) -> tuple[str, Samples, float | None, bool]:
    """The text, the clip, the second of its fault, and whether it stops short of the text on purpose."""
    text, samples = sound_speech(case)
    if case.damage is None:
        return text, samples, None, False
    if case.damage in DAMAGES:
        onset_s = len(samples) / RATE if case.damage == "runaway" else case.onset_s
        return text, damaged(samples, case.damage, case.onset_s, case.voice), onset_s, False
    others = (lambda: other_request(case)[1]), partial(_in_another_voice, case, samples)
    samples, onset = SLIPS[case.damage].make(Material(samples, *others, _random(case)))
    return text, samples if onset else samples[: _OPENING_S * RATE], onset / RATE, not onset


def measured(case: Case, judge: Judge, folder: Path) -> Measured:
    kept = folder / f"{case.name}.json"
    if not kept.exists():
        text, samples, onset_s, capped = made(case)
        wav = io.BytesIO()
        soundfile.write(wav, samples.clip(-1, 1), RATE, "PCM_16", format="WAV")
        measures = measure(read_clip(wav.getvalue()), judge, "en")
        _keep(kept, Measured(text=text, onset_s=onset_s, capped=capped, measures=measures).model_dump_json())
    return Measured.model_validate_json(kept.read_bytes())


def _keep(path: Path, content: str) -> None:
    unfinished = path.with_name(f"{path.name}.partial")
    unfinished.write_text(content)
    unfinished.rename(path)
