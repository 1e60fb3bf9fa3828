"""Read WAV, FLAC, Ogg and MP3 as mono samples at one rate."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from twinrun.errors import BadInput
from twinrun.listening.extra import require_audio_extra

RATE = 16_000  # Hz; what Whisper and DNSMOS were trained on.
Samples = NDArray[np.float32]


class NotAudio(BadInput):
    pass


def read_audio(source: Path | bytes, rate: int = RATE) -> Samples:
    """No samples for an empty source, and those before the cut for one that is cut short."""
    return np.concatenate([np.zeros(0, np.float32), *read_blocks(source, rate)])


def read_blocks(source: Path | bytes, rate: int = RATE) -> Iterator[Samples]:
    """The same samples a few seconds at a time, so that a clip's length costs no memory."""
    require_audio_extra()
    if isinstance(source, bytes):
        yield from _decode(io.BytesIO(source), "The data", rate)
        return
    try:
        with source.open("rb") as file:
            yield from _decode(file if file.seekable() else io.BytesIO(file.read()), str(source), rate)
    except OSError as error:
        raise BadInput(f"Cannot read {source}: {error.strerror}.") from error


def _decode(file: BinaryIO, name: str, rate: int) -> Iterator[Samples]:
    import soundfile
    import soxr

    head = file.read(40)
    if not head:
        return
    file.seek(0)
    try:
        sound = soundfile.SoundFile(file)
    except soundfile.LibsndfileError as error:
        raise NotAudio(f"{name} is not WAV, FLAC, Ogg or MP3 audio. It starts with {head!r}.") from error
    with sound:
        resampler = soxr.ResampleStream(sound.samplerate, rate, 1)
        while len(block := sound.read(sound.samplerate, dtype="float32", always_2d=True)):
            yield resampler.resample_chunk(block.mean(axis=1))
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
