"""Read WAV, FLAC, Ogg and MP3 as mono samples at one rate."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from numpy.typing import NDArray

from twinrun.errors import BadInput
from twinrun.suites.audio.listening.extra import require_audio_extra

if TYPE_CHECKING:
    from av import AudioFrame
    from av.container import InputContainer

RATE = 16_000  # Hz; what Whisper and DNSMOS were trained on.
Samples = NDArray[np.float32]

# FFmpeg also reads playlists, which name other files and addresses.
FORMATS = ("wav", "flac", "ogg", "mp3")
_MOST_HOURS = 3  # 0.7 GB of samples, which a small file can unpack to.
_MOST_PIPED_BYTES = 2**31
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


def format_and_rate(data: bytes, name: str) -> tuple[str, int]:
    """One of `FORMATS`, and Hz. Raises `NotAudio`."""
    require_audio_extra()
    with _open(io.BytesIO(data), name) as container:
        return container.format.name, container.streams.audio[0].rate


def _open(file: BinaryIO, name: str) -> "InputContainer":
    import av

    file.seek(0)
    refusal = NotAudio(f"{name} is not WAV, FLAC, Ogg or MP3 audio. It starts with {file.read(40)!r}.")
    file.seek(0)
    try:
        options = {"format_whitelist": ",".join(FORMATS)}
        container = av.open(file, "r", container_options=options, metadata_errors="replace")
    except (av.FFmpegError, ValueError) as error:
        raise refusal from error
    streams = container.streams.audio
    if not (streams and streams[0].codec_context and streams[0].rate):
        container.close()
        raise refusal
    return container


def _decode(file: BinaryIO, name: str, rate: int) -> Clip:
    import av

    if not file.seek(0, io.SEEK_END):
        return Clip(np.zeros(0, np.float32), cut=False)
    short, broken = _wav_is_cut(file, name), False

    def frames(container: "InputContainer") -> Iterator["AudioFrame"]:
        nonlocal broken
        seconds = 0.0
        for packet in container.demux(container.streams.audio[0]):
            try:
                decoded = packet.decode()
            except av.InvalidDataError:
                # Between the frames of joined MP3 files lie their tags.
                if container.format.name == "mp3":
                    continue
                # A cut breaks one packet.
                if broken:
                    raise
                broken = True
                continue
            seconds += sum(frame.samples / frame.sample_rate for frame in decoded)
            if seconds > _MOST_HOURS * 3600:
                raise BadInput(f"{name} is longer than {_MOST_HOURS} hours. Split it.")
            yield from decoded

    # This grows in place, where joining a list of blocks would take twice the memory.
    samples = bytearray()
    with _open(file, name) as container:
        try:
            for block in _resampled(frames(container), rate):
                samples += block.tobytes()
        except av.FFmpegError as error:
            read_s = len(samples) / np.float32().itemsize / rate
            raise NotAudio(
                f"{name} cannot be decoded after {read_s:.0f} s: {error.strerror}. "
                "If it is several files end to end, decode each, and join their samples."
            ) from error
    return Clip(np.frombuffer(samples, np.float32), cut=short or broken)


def _resampled(frames: Iterable["AudioFrame"], rate: int) -> Iterator[Samples]:
    """Each part of a joined file can have a rate and channels of its own."""
    import av
    import soxr

    for (own, *_), part in groupby(frames, lambda it: (it.sample_rate, it.layout.name, it.format.name)):
        to_floats, resampler = av.AudioResampler("flt"), soxr.ResampleStream(own, rate, 1)
        for frame in part:
            for floats in to_floats.resample(frame):
                # A floating-point file can hold anything.
                block = np.nan_to_num(floats.to_ndarray()).clip(-(2**15), 2**15)
                yield resampler.resample_chunk(block.reshape(floats.samples, -1).mean(axis=1))
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _wav_is_cut(file: BinaryIO, name: str) -> bool:
    """FFmpeg does not say when a WAV file is shorter than it declares, or is followed by another."""
    file.seek(0)
    if file.read(4) != b"RIFF":
        return False
    declared = int.from_bytes(file.read(4), "little")
    file.seek(declared, io.SEEK_CUR)
    if file.read(4) == b"RIFF":
        raise NotAudio(f"{name} is several WAV files end to end. Decode each, and join their samples.")
    # Some writers count the first eight bytes too.
    return file.seek(0, io.SEEK_END) < declared < _UNKNOWN_SIZE
