"""Recordings of twinrun's model-written sentences, read by a synthetic voice.

`phonemes.txt` is how eSpeak NG pronounces the first sentences. With it the voice's model runs by itself,
without Piper, which is under the GPL.
"""

import json
import random
from pathlib import Path

import httpx2
import huggingface_hub
import numpy as np

from twinrun.errors import Unreachable
from twinrun.local import PREFIX
from twinrun.local.cache import Say, built, look_up, recipe_hash
from twinrun.suites.audio.listening.audio import Samples
from twinrun.suites.audio.scripts import sentences

_REPOSITORY, _REVISION = "rhasspy/piper-voices", "787e2bde51f316fdd6727dbe37b765f37c766413"
_VOICES = {f"{PREFIX}readings": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"}
_RECORDINGS = 8
# About a minute, which is two of Whisper's chunks.
_SENTENCES_EACH = 12
_PAUSE_S = 0.4
# Noise in the sound, slowness, and noise in the timing. Without noise every machine makes the same speech.
_SCALES = (0.0, 1.0, 0.0)


def local_recordings(name: str, cache: Path, say: Say) -> Path:
    voice = look_up(name, _VOICES, "set of recordings")
    phonemes = Path(__file__).with_name("phonemes.txt").read_text(encoding="utf-8").splitlines()
    texts = sentences()[: len(phonemes)]

    def build(folder: Path) -> None:
        import soundfile

        say(f"Recording {name} (once)")
        sounds, rate = _spoken(voice, phonemes)
        for number in range(_RECORDINGS):
            chosen = random.Random(number).sample(range(len(texts)), _SENTENCES_EACH)
            soundfile.write(folder / f"{number}.flac", np.concatenate([sounds[i] for i in chosen]), rate)
            (folder / f"{number}.txt").write_text(" ".join(texts[i] for i in chosen))

    key = f"{name.removeprefix(PREFIX)}-{recipe_hash(Path(__file__).read_bytes(), phonemes, texts)}"
    return built(cache / "recordings" / key, build, say)


def _spoken(voice: str, lines: list[str]) -> tuple[list[Samples], int]:
    import onnxruntime

    config = json.loads(_fetch(f"{voice}.json").read_bytes())
    model = onnxruntime.InferenceSession(_fetch(voice))
    rate = config["audio"]["sample_rate"]
    sounds = []
    for line in lines:
        # The model was trained with a start, an end, and a pad after every other symbol.
        ids = [number for symbol in "_".join(f"^{line}$") for number in config["phoneme_id_map"][symbol]]
        given = {"input": [ids], "input_lengths": [len(ids)], "scales": np.array(_SCALES, np.float32)}
        sounds.append(np.pad(model.run(None, given)[0].ravel(), (0, int(_PAUSE_S * rate))))
    return sounds, rate


def _fetch(file: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(_REPOSITORY, file, revision=_REVISION))
    except (OSError, httpx2.HTTPError) as error:
        reason = str(error).partition("\n")[0]
        raise Unreachable(f"Cannot download a voice from {_REPOSITORY}: {reason}. Try again.") from error
