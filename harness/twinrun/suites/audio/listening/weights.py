"""Find Whisper's weights, in the layout that faster-whisper reads."""

import json
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from safetensors import SafetensorError

from twinrun.checkpoints.fetching import fetch_checkpoint
from twinrun.checkpoints.folders import Checkpoint, is_folder_name
from twinrun.errors import BadInput, TwinrunError, Unreachable
from twinrun.files.text import typed_path
from twinrun.local.cache import Say, built, recipe_hash

# One model twice: ready for faster-whisper, and as published, for hub mirrors that have only that.
DEFAULTS = {
    "Systran/faster-whisper-base": "ebe41f70d5b6dfa9166e2c581c45c9c0cfc57b66",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
}


@dataclass(frozen=True)
class Weights:
    name: str
    revision: str
    folder: Path


def find_whisper(name: str | None, cache: Path, say: Say) -> Weights:
    name, checkpoint = (name, _named(name, say)) if name else _default(say)
    if not (checkpoint.folder / "tokenizer.json").is_file():
        raise not_whisper(name, "it has no tokenizer.json")
    if (checkpoint.folder / "model.bin").is_file():
        return Weights(name, checkpoint.revision, checkpoint.folder)
    return Weights(name, checkpoint.revision, _converted(name, checkpoint, cache, say))


def not_whisper(name: str, reason: object) -> BadInput:
    return BadInput(
        f"{name} cannot judge speech: {reason}. "
        "Set TWINRUN_WHISPER to a Whisper model in the layout of faster-whisper or of Transformers."
    )


def _named(name: str, say: Say) -> Checkpoint:
    if is_folder_name(name) and not (typed_path(name) / "config.json").is_file():
        raise not_whisper(name, "it is not a folder with a config.json")
    return fetch_checkpoint(name, DEFAULTS.get(name), say)


def _default(say: Say) -> tuple[str, Checkpoint]:
    # Whichever is already here stays the judge, and needs no network.
    for name, revision in DEFAULTS.items():
        if folder := _downloaded(name, revision):
            return name, Checkpoint(folder, revision)
    reasons = []
    for name, revision in DEFAULTS.items():
        try:
            return name, fetch_checkpoint(name, revision, say)
        except TwinrunError as error:
            reasons.append(str(error))
    raise Unreachable(f"Cannot get the audio judge; TWINRUN_WHISPER may name a folder. {' '.join(reasons)}")


def _downloaded(name: str, revision: str) -> Path | None:
    config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    layouts = (
        ("model.bin", "tokenizer.json", "vocabulary.txt"),
        ("model.safetensors", "tokenizer.json", "generation_config.json", "preprocessor_config.json"),
    )
    return folder if any(all((folder / file).is_file() for file in files) for files in layouts) else None


def _converted(name: str, checkpoint: Checkpoint, cache: Path, say: Say) -> Path:
    def build(folder: Path) -> None:
        from twinrun.suites.audio.listening.conversion import convert

        say(f"Converting {name} for faster-whisper (once)")
        try:
            convert(checkpoint.folder, folder)
        except KeyError as error:
            raise not_whisper(name, f"it has no {error}") from error
        except (FileNotFoundError, SafetensorError, json.JSONDecodeError, TypeError, ValueError) as error:
            raise not_whisper(name, error) from error

    recipe = recipe_hash(checkpoint.revision, Path(__file__).with_name("conversion.py").read_bytes())
    return built(cache / "judges" / f"whisper-{recipe}", build, say)
