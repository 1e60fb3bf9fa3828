"""Turn what a server sent into one clip, and keep it with the run."""

import hashlib
import io
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from twinrun.errors import NodeFault
from twinrun.files.artifacts import write_atomically
from twinrun.suites.audio.listening import NotAudio
from twinrun.suites.audio.listening.audio import format_and_rate, read_clip


@dataclass(frozen=True)
class Clip:
    flac: bytes
    duration_s: float
    seams: list[float]
    """The seconds at which chunks were joined."""
    cut: bool
    """Whether a chunk had fewer samples than its header says."""


def join(chunks: Sequence[bytes]) -> Clip | None:
    """None when they hold no sample. Raises `NotAudio`."""
    import soundfile

    if not (chunks := [chunk for chunk in chunks if chunk]):
        return None
    # Resampling each chunk by itself would put a click at every seam.
    _, rate = format_and_rate(chunks[0], "The reply")
    decoded = [read_clip(chunk, rate) for chunk in chunks]
    if not (parts := [part.samples for part in decoded if part.samples.size]):
        return None
    file = io.BytesIO()
    try:
        soundfile.write(file, np.concatenate(parts), rate, format="FLAC", subtype="PCM_16")
    except soundfile.LibsndfileError as error:
        raise NotAudio(f"The reply cannot be stored as FLAC at its rate of {rate:,} Hz.") from error
    *seams, duration_s = (round(end / rate, 5) for end in itertools.accumulate(map(len, parts)))
    return Clip(file.getvalue(), duration_s, seams, any(part.cut for part in decoded))


def keep(artifacts: Path, data: bytes, suffix: str) -> str:
    """Where the audio now is, relative to the run's folder."""
    name = f"clips/{hashlib.sha256(data).hexdigest()}{suffix}"
    try:
        if not (artifacts / name).exists():
            write_atomically(artifacts / name, data)
    except OSError as error:
        raise NodeFault(f"Cannot store a clip in {artifacts}: {error.strerror}. Make room there.") from error
    return name
