"""A clip as a picture: time across, 0 to 8 kHz upwards, and louder is brighter."""

import io
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from twinrun.errors import BadInput
from twinrun.suites.audio.listening.audio import read_audio
from twinrun.suites.audio.listening.extra import require_audio_extra

_COLUMNS, _FRAME, _FRAMES_A_COLUMN = 1100, 256, 8
# Below full scale. It is the same for every clip, so that two arms can be compared by eye.
_QUIETEST_DB, _LOUDEST_DB = -85, -20
_COLOURS = np.array([(12, 14, 32), (58, 38, 120), (168, 58, 120), (245, 135, 70), (253, 240, 180)])


def can_draw() -> bool:
    try:
        require_audio_extra()
    except BadInput:
        return False
    return True


@lru_cache(maxsize=64)
def spectrogram(clip: Path) -> bytes:
    """A PNG. A clip is named after its hash, so its picture never changes."""
    if not can_draw():
        raise BadInput("A spectrogram needs the audio extra: pip install 'twinrun[audio]'")
    samples = read_audio(clip)
    samples = np.pad(samples, (0, max(0, _FRAME - len(samples))))
    starts = np.linspace(0, len(samples) - _FRAME, _COLUMNS * _FRAMES_A_COLUMN).astype(int)
    window = np.hanning(_FRAME)
    frames = samples[starts[:, None] + np.arange(_FRAME)] * (2 * window / window.sum())
    power = (np.abs(np.fft.rfft(frames)) ** 2).reshape(_COLUMNS, _FRAMES_A_COLUMN, -1).mean(axis=1)
    shades = np.interp(10 * np.log10(power + 1e-12), (_QUIETEST_DB, _LOUDEST_DB), (0, 255))
    picture = Image.fromarray(shades.T[::-1].astype(np.uint8))
    stops = np.linspace(0, 255, len(_COLOURS))
    palette = np.stack([np.interp(np.arange(256), stops, channel) for channel in _COLOURS.T], axis=1)
    picture.putpalette(palette.astype(np.uint8).tobytes())
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()
