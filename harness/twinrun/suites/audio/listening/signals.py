"""What can be measured in the samples of a few seconds with no model."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, signal

from twinrun.suites.audio.listening.audio import RATE, Samples

SILENT_DB = -60.0  # Of full scale.
_FRAME = 320
FRAME_S = _FRAME / RATE
_PAUSE_DB = 35.0  # Below the loud parts.
_NORMAL_DB = -18.0
_SPEECH_BINS = slice(2, 76)  # 100 to 3,800 Hz, which a telephone's rate also has.
_LOOP_FRAMES = (15, 500)  # Periods of 0.3 to 10 s.
_WEAKEST_CLICK = 1.6
_CLICK_FRAME = 512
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


def clicks(samples: Samples) -> list[float]:
    """The second of each jump in the waveform. The pulses of a voice are jumps too, but have neighbours."""
    if len(samples) < 10 * _FRAME:
        return []
    jumps = _jumps(samples)[: len(samples) // _MILLISECOND * _MILLISECOND].reshape(-1, _MILLISECOND)
    peaks = jumps.max(axis=1)
    # From 2 to 20 ms on either side.
    around = ndimage.maximum_filter(peaks, footprint=np.abs(np.arange(-20, 21)) >= 2)
    found, _ = signal.find_peaks(peaks / (around + 1e-12), height=_WEAKEST_CLICK)
    heard = np.append(sounding(samples), False)[found * _MILLISECOND // _FRAME]
    inside = (found > 20) & (found < len(peaks) - 20)
    return [float(at * _MILLISECOND + jumps[at].argmax()) / RATE for at in found[heard & inside]]


def _jumps(samples: Samples) -> NDArray[np.float64]:
    """A filter matched to a step: it listens where the speech around is weak, and a step is strong."""
    overlap = _CLICK_FRAME * 3 // 4
    cycles, _, spectra = signal.stft(samples.astype(np.float64), nperseg=_CLICK_FRAME, noverlap=overlap)
    speech = ndimage.uniform_filter1d(np.abs(spectra) ** 2, 5, axis=1).clip(1e-12)
    # Resampling has removed what was just under half the rate.
    step = (cycles < 0.47) / np.maximum(cycles, 0.02)
    weighted = spectra * step[:, None] / (speech + 1e-6 * speech.mean(axis=0))
    _, filtered = signal.istft(weighted, nperseg=_CLICK_FRAME, noverlap=overlap)
    return np.asarray(np.abs(signal.hilbert(filtered, fft.next_fast_len(len(filtered))))[: len(samples)])


def _frames(samples: Samples) -> Samples:
    return samples[: len(samples) // _FRAME * _FRAME].reshape(-1, _FRAME)


def _spectra(samples: Samples) -> NDArray[np.float64]:
    return np.asarray(np.abs(fft.rfft(_frames(samples) * np.hanning(_FRAME)))[:, _SPEECH_BINS] ** 2 + 1e-12)
