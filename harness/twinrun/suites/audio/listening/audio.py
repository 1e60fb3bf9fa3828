"""Read WAV, FLAC, Ogg and MP3 as mono samples at one rate."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from twinrun.errors import BadInput
from twinrun.suites.audio.listening.extra import require_audio_extra

RATE = 16_000  # Hz; what Whisper and DNSMOS were trained on.
Samples = NDArray[np.float32]

_MOST_HOURS = 3  # 0.7 GB of samples, which a small file can unpack to.
_MOST_PIPED_BYTES = 2**31
_BLOCK_FRAMES = 4096  # A read that meets a cut loses its whole block.
_HEADER_BYTES = 65_536
# A writer that streams cannot know the size, and declares none or about the largest there is.
_UNKNOWN_SIZE = 0x7FFF0000


class NotAudio(BadInput):
    pass


@dataclass(frozen=True)
class Clip:
    samples: Samples
    cut: bool
    """Whether the file ends before its own structure says that it should."""


def read_audio(source: Path | bytes, rate: int = RATE) -> Samples:
    """No samples for an empty source, and those before the cut for one that is cut short."""
    return read_clip(source, rate).samples


def read_clip(source: Path | bytes, rate: int = RATE) -> Clip:
    require_audio_extra()
    if isinstance(source, bytes):
        return _decode(io.BytesIO(source), "The data", rate)
    try:
        with source.open("rb") as file:
            seekable = file if file.seekable() else io.BytesIO(file.read(_MOST_PIPED_BYTES))
            return _decode(seekable, str(source), rate)
    except OSError as error:
        raise BadInput(f"Cannot read {source}: {error.strerror}.") from error


def _decode(file: io.BufferedIOBase, name: str, rate: int) -> Clip:
    import soundfile
    import soxr

    head = file.read(_HEADER_BYTES)
    if not head:
        return Clip(np.zeros(0, np.float32), cut=False)
    file, cut = _with_true_size(file, head, name)
    file.seek(0)
    try:
        sound = soundfile.SoundFile(file)
    except soundfile.LibsndfileError as error:
        raise NotAudio(f"{name} is not WAV, FLAC, Ogg or MP3 audio. It starts with {head[:40]!r}.") from error
    # This grows in place, where joining a list of blocks would take twice the memory.
    decoded, frames = bytearray(), 0
    with sound:
        resampler = soxr.ResampleStream(sound.samplerate, rate, 1)
        try:
            while len(block := sound.read(_BLOCK_FRAMES, dtype="float32", always_2d=True)):
                frames += len(block)
                if frames > _MOST_HOURS * 3600 * sound.samplerate:
                    raise BadInput(f"{name} is longer than {_MOST_HOURS} hours. Split it.")
                # A floating-point file can hold anything.
                mono = np.nan_to_num(block).clip(-(2**15), 2**15).mean(axis=1)
                decoded += resampler.resample_chunk(mono).tobytes()
        except soundfile.LibsndfileError:
            cut = True
        decoded += resampler.resample_chunk(np.zeros(0, np.float32), last=True).tobytes()
    return Clip(np.frombuffer(decoded, np.float32), cut)


def _with_true_size(file: io.BufferedIOBase, head: bytes, name: str) -> tuple[io.BufferedIOBase, bool]:
    """A file of which libsndfile reads every sample, and whether it is a WAV file that lacks some."""
    start = _wav_data_start(head)
    if start is None:
        return file, False
    declared = int.from_bytes(head[start - 4 : start], "little")
    present = file.seek(0, io.SEEK_END) - start
    file.seek(start + declared)
    if file.read(4) == b"RIFF":
        raise NotAudio(f"{name} is several WAV files end to end. Decode each, and join their samples.")
    if declared == 0 and present:
        file.seek(start)
        return io.BytesIO(head[: start - 4] + b"\xff" * 4 + file.read()), False
    return file, present < declared < _UNKNOWN_SIZE


def _wav_data_start(head: bytes) -> int | None:
    if head[:4] != b"RIFF" or head[8:12] != b"WAVE":
        return None
    at = 12
    while at + 8 <= len(head):
        if head[at : at + 4] == b"data":
            return at + 8
        size = int.from_bytes(head[at + 4 : at + 8], "little")
        at += 8 + size + size % 2
    return None
