"""Speech to test with, made by Piper and kept in twinrun's cache. The texts are model-written.

Piper is under the GPL, so it is a tool of the tests and never a dependency.
"""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import soundfile
import soxr
from piper import PiperConfig, PiperVoice, SynthesisConfig

from twinrun.local.cache import built, recipe_hash
from twinrun.suites.audio.listening.audio import Samples
from twinrun_service.settings import Settings

RATE = 24_000  # Hz, as Qwen3-Omni speaks.
VOICES = ("ljspeech", "norman", "john", "kristin", "cori")
TEXTS = {
    path.stem: path.read_text() for path in sorted((Path(__file__).parent / "speech_texts").glob("*.txt"))
}

_REPOSITORY, _REVISION = "rhasspy/piper-voices", "787e2bde51f316fdd6727dbe37b765f37c766413"
_PAUSE_S = (0.2, 0.7)
_PEAK = 0.7
# How far each paragraph of a lively take may stray: in semitones, as a share of the pace, and in dB.
_LIVELY = (1.0, 0.1, 3.0)
_LIVELY_NOISE = (0.8, 1.0)  # In the sound and in the timing. Piper's own are 0.667 and 0.8.


def voice_files(voice: str) -> tuple[Path, Path]:
    """The model and its configuration."""
    accent, quality = ("en_GB", "high") if voice == "cori" else ("en_US", "medium")
    name = f"en/{accent}/{voice}/{quality}/{accent}-{voice}-{quality}.onnx"
    model, config = (
        Path(huggingface_hub.hf_hub_download(_REPOSITORY, file, revision=_REVISION))
        for file in (name, f"{name}.json")
    )
    return model, config


def speak(text: str, voice: str = VOICES[0], *, take: int = 0, slowness: float = 1.0) -> Samples:
    """Each take of a text has its own timing and intonation."""
    return read_for(math.inf, text, voice, take=take, slowness=slowness)[1]


def read_for(
    seconds: float, text: str, voice: str, *, take: int, slowness: float, lively: bool = False
) -> tuple[str, Samples]:
    """The lines of the text that it takes to fill the time, and their speech.

    A lively take stands in for an expressive voice: each line has its own pitch, pace and level.
    """

    def build(folder: Path) -> None:
        lines, parts = [], []
        for line, sentences in _synthesize(text, voice, take, slowness, lively):
            lines.append(line)
            parts += sentences
            if sum(map(len, parts)) >= seconds * RATE:
                break
        samples = np.concatenate(parts)
        soundfile.write(folder / "speech.flac", samples * (_PEAK / np.abs(samples).max()), RATE)
        (folder / "text.txt").write_text("\n".join(lines))

    key = recipe_hash(
        _REVISION, seconds, text, take, slowness, RATE, _PAUSE_S, _PEAK, lively and (_LIVELY, _LIVELY_NOISE)
    )
    folder = built(Settings().cache / "speech" / f"{voice}-{key}", build, lambda _: None)
    return (folder / "text.txt").read_text(), soundfile.read(folder / "speech.flac", dtype="float32")[0]


def _synthesize(
    text: str, voice: str, take: int, slowness: float, lively: bool
) -> Iterator[tuple[str, list[Samples]]]:
    model, config = voice_files(voice)
    # A session draws its noise from the seed that was set when it was made.
    onnxruntime.set_seed(take)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    piper = PiperVoice(session, PiperConfig.from_dict(json.loads(config.read_bytes())))
    random = np.random.default_rng(take)
    for line in text.splitlines():
        semitones, slower, louder_db = random.uniform(-1, 1, 3) * _LIVELY if lively else (0, 0, 0)
        # Played faster, speech is higher, so it is first made slower by as much.
        higher = 2 ** (semitones / 12)
        settings = SynthesisConfig(length_scale=slowness * higher * (1 + slower), normalize_audio=False)
        if lively:
            settings.noise_scale, settings.noise_w_scale = _LIVELY_NOISE
        parts = []
        for sentence in piper.synthesize(re.sub("[#*]", "", line), settings):
            pause = np.zeros(int(random.uniform(*_PAUSE_S) * slowness * RATE), np.float32)
            sound = soxr.resample(sentence.audio_float_array, sentence.sample_rate * higher, RATE)
            parts += [sound * np.float32(10 ** (louder_db / 20)), pause]
        yield line, parts
