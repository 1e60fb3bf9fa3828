"""Recordings with their transcripts, from a folder or a data set on the hub."""

import hashlib
import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twinrun import local
from twinrun.errors import BadInput, Unreachable
from twinrun.files.text import read_prose, typed_path
from twinrun.local.cache import Say, built, recipe_hash
from twinrun.suites.audio.listening.audio import FORMATS, RATE, format_and_rate, read_audio
from twinrun.suites.audio.listening.words import units_of
from twinrun.suites.audio.synthetic import local_recordings

_TEXT_COLUMNS = ("text", "transcription", "transcript", "sentence", "normalized_text")
_FROM_THE_HUB = 64
# Given a name with no owner, such as `json`, the library would read the files of the working folder.
_ON_THE_HUB = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[^:]*){0,2}")


@dataclass(frozen=True)
class Recording:
    path: Path
    text: str
    duration_s: float
    sha256: str


def find_recordings(data: str, limit: int | None, cache: Path, say: Say) -> list[Recording]:
    if data.startswith(local.PREFIX):
        folder = local_recordings(data, cache, say)
    elif not _ON_THE_HUB.fullmatch(data) or Path(data).exists():
        folder = typed_path(data)
    else:
        count = limit or _FROM_THE_HUB
        place = cache / "recordings" / recipe_hash(data, count)
        folder = built(place, lambda partial: download(data, count, partial, say), say)
    if not folder.is_dir():
        raise BadInput(f"There is no folder {data}. Give one with recordings, or a data set as OWNER/NAME.")
    paths = sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower()[1:] in FORMATS and not path.name.startswith(".")
    )
    if not paths:
        raise BadInput(f"{data} holds no WAV, FLAC, Ogg or MP3 file.")
    return [_read(path) for path in paths[:limit]]


def download(data: str, count: int, folder: Path, say: Say) -> None:
    """Write the first rows of `NAME[:SUBSET[:SPLIT]]` as a folder of recordings."""
    say(f"Downloading {count} recordings of {data} (once)")
    rows = _rows(data, count)
    for number, (audio, text) in enumerate(rows):
        kind, _ = format_and_rate(audio, f"Row {number} of {data}")
        (folder / f"{number:05}.{kind}").write_bytes(audio)
        (folder / f"{number:05}.txt").write_text(text, encoding="utf-8")


def _rows(data: str, count: int) -> list[tuple[bytes, str]]:
    import datasets
    import httpx2
    from datasets.data_files import EmptyDatasetError
    from datasets.exceptions import DataFilesNotFoundError, DatasetNotFoundError
    from datasets.utils.file_utils import xopen

    def content(audio: dict[str, Any]) -> bytes:
        if audio["bytes"] is not None:
            return bytes(audio["bytes"])
        with xopen(audio["path"], "rb") as file:
            return bytes(file.read())

    name, subset, split = [*data.split(":", 2), "", ""][:3]
    try:
        found = datasets.load_dataset(name, subset or None, split=split or "test", streaming=True)
        columns = found.features or {}
        audio = next((column for column, kind in columns.items() if isinstance(kind, datasets.Audio)), None)
        text = next((column for column in _TEXT_COLUMNS if column in columns), None)
        if audio is None or text is None:
            raise BadInput(f"{data} needs a column of audio, and one named {' or '.join(_TEXT_COLUMNS)}.")
        # Decoding would need torch.
        spoken = (row for row in found.decode(False) if row[audio] and units_of(str(row[text] or "")))
        return [(content(row[audio]), str(row[text])) for row in itertools.islice(spoken, count)]
    except (
        DatasetNotFoundError,
        DataFilesNotFoundError,
        EmptyDatasetError,
        ValueError,
        RuntimeError,
    ) as error:
        raise BadInput(
            f"{data} is no data set, given as OWNER/NAME:SUBSET:SPLIT: {_first_line(error)}."
        ) from error
    except (OSError, httpx2.HTTPError) as error:
        raise Unreachable(
            f"Cannot download {data}: {_first_line(error)}. Try again, or give a folder."
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def _read(path: Path) -> Recording:
    transcript = next(filter(Path.is_file, map(path.with_suffix, (".txt", ".TXT"))), None)
    if transcript is None:
        raise BadInput(f"{path} has no transcript. Put it in {path.stem}.txt, beside the recording.")
    if not units_of(text := read_prose(transcript)):
        raise BadInput(f"{transcript} holds no words.")
    if not (samples := len(read_audio(path))):
        raise BadInput(f"{path} holds no sound.")
    with path.open("rb") as file:
        return Recording(path, text, samples / RATE, hashlib.file_digest(file, "sha256").hexdigest())
