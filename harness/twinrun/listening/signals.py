"""What can be measured in the samples of a few seconds with no model."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft, ndimage, signal

from twinrun.listening.audio import RATE, Samples

SILENT_DB = -60.0  # Of full scale.
_FRAME = 320  # 20 ms.
_PAUSE_DB = 35.0  # Below the loud parts.
_NORMAL_DB = -18.0
_SPEECH_BINS = slice(2, 76)  # 100 to 3,800 Hz, which a telephone's rate also has.
_LOOP_FRAMES = (15, 500)  # Periods of 0.3 to 10 s.
_PREDICTOR_ORDER = 16
_WEAKEST_CLICK = 2.0
_MILLISECOND = RATE // 1000


def frame_levels(samples: Samples) -> Samples:
    """In dB of full scale, for every 20 ms."""
    if len(samples) < _FRAME:
        samples = np.pad(samples, (0, _FRAME - len(samples)))
    levels: Samples = 10 * np.log10(_frames(samples).var(axis=1) + 1e-12)
    return levels


def level_db(samples: Samples) -> float:
    return float(np.percentile(frame_levels(samples), 90))


def sounding(samples: Samples) -> NDArray[np.bool_]:
    """For every 20 ms, whether it is neither silence nor a pause."""
    return frame_levels(samples) > max(SILENT_DB, level_db(samples) - _PAUSE_DB)


def at_normal_level(samples: Samples) -> Samples:
    """Whisper hears a quiet voice less well, and a quiet voice is not a bad one."""
    gain = 10 ** ((_NORMAL_DB - max(level_db(samples), SILENT_DB)) / 20)
    return samples * np.float32(gain)


def quietest_moment(samples: Samples) -> int:
    """The sample in the middle of the quietest fifth of a second."""
    return int(np.argmin(ndimage.uniform_filter1d(frame_levels(samples), 10))) * _FRAME


def flatness(samples: Samples) -> float:
    if len(samples) < _FRAME or not (heard := sounding(samples)).any():
        return 0.0
    power = _spectra(samples)[heard]
    return float(np.median(np.exp(np.log(power).mean(axis=1)) / power.mean(axis=1)))


def repetition(samples: Samples, before: Samples) -> float:
    """The best correlation of the spectrogram with itself, some time earlier."""
    count = len(samples) // _FRAME
    shortest, longest = _LOOP_FRAMES
    if count < 10 * shortest or not sounding(samples).any():
        return 0.0
    power = _spectra(np.concatenate([before[-longest * _FRAME :], samples]))
    shapes = np.log(power + 1e-4 * power.mean())
    shapes -= shapes[-count:].mean(axis=0)
    # With nothing before it, half of the window is compared with the other half.
    compared = shapes[-min(count, len(shapes) // 2) :]
    products = signal.fftconvolve(shapes, compared[::-1], "valid", axes=0).sum(axis=1)
    energies = np.convolve(np.square(shapes).sum(axis=1), np.ones(len(compared)), "valid")
    correlations = products / np.sqrt(energies * energies[-1] + 1e-9)
    return float(np.clip(correlations[:-shortest].max(), 0, 1))


def clicks(samples: Samples) -> list[tuple[float, float]]:
    """The second of each break in the waveform, and how many times it stands above what is around it.

    A break is what linear prediction cannot foresee. So are the pulses of a voice, but they have neighbours.
    """
    if len(samples) < 10 * _FRAME:
        return []
    residual = np.abs(_unforeseen(samples))
    peaks = residual[: len(residual) // _MILLISECOND * _MILLISECOND].reshape(-1, _MILLISECOND).max(axis=1)
    # From 2 to 20 ms on either side.
    around = ndimage.maximum_filter(peaks, footprint=np.abs(np.arange(-20, 21)) >= 2)
    strengths = peaks / np.maximum(around, 10 ** ((level_db(samples) - 60) / 20) + 1e-5)
    found, _ = signal.find_peaks(strengths, height=_WEAKEST_CLICK)
    return [((int(at) + 0.5) / 1000, float(strengths[at])) for at in found if at > 20]


def _unforeseen(samples: Samples) -> NDArray[np.float64]:
    order = _PREDICTOR_ORDER
    padded = np.pad(samples.astype(np.float64), _FRAME)
    count = len(samples) // _FRAME
    spans = sliding_window_view(padded, 2 * _FRAME)[_FRAME // 2 :: _FRAME][:count] * np.hanning(2 * _FRAME)
    lags = fft.irfft(np.abs(fft.rfft(spans, 4 * _FRAME)) ** 2)[:, : order + 1]
    lags[:, 0] = lags[:, 0] * (1 + 1e-6) + 1e-12
    toeplitz = np.abs(np.subtract.outer(np.arange(order), np.arange(order)))
    weights = np.linalg.solve(lags[:, toeplitz], lags[:, 1:, None])[:, :, 0]
    past = sliding_window_view(padded, order)[_FRAME - order :][: count * _FRAME, ::-1]
    foreseen = np.einsum("fso,fo->fs", past.reshape(count, _FRAME, order), weights)
    return np.asarray(samples[: count * _FRAME] - foreseen.ravel())


def _frames(samples: Samples) -> Samples:
    return samples[: len(samples) // _FRAME * _FRAME].reshape(-1, _FRAME)


def _spectra(samples: Samples) -> NDArray[np.float64]:
    return np.abs(fft.rfft(_frames(samples) * np.hanning(_FRAME)))[:, _SPEECH_BINS] ** 2 + 1e-12
