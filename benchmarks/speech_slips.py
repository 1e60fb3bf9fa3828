"""Short and slow faults, as users of vllm-omni have reported them, made in sound speech."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import soxr
from scipy import fft, signal

from benchmarks.speech_damage import HOP, retimed
from benchmarks.voices import RATE
from twinrun.suites.audio.listening import Kind
from twinrun.suites.audio.listening.audio import Samples

_SECONDS = (2.0, 4.0)  # Of whatever is dropped or added.
_LAST_WORDS_S = (1.0, 2.0)
_DRIFT_SEMITONES = (3.0, 5.0)
_FORMANT_SEMITONES = (2.5, 3.5)
_ENVELOPE = 36  # Samples of the cepstrum, which is less than any period of a voice.


@dataclass(frozen=True)
class Material:
    speech: Samples
    other_words: Callable[[], Samples]
    """Another request's text, in the same voice."""
    other_voice: Callable[[], tuple[Samples, int]]
    """The first words in another voice, and how many samples they take in this one."""
    random: np.random.Generator

    def length(self, seconds: tuple[float, float] = _SECONDS) -> int:
        return int(self.random.uniform(*seconds) * RATE)

    def place(self, first: float, last: float) -> int:
        """Between two shares of the clip."""
        return int(self.random.uniform(first, last) * len(self.speech))


@dataclass(frozen=True)
class Slip:
    kinds: tuple[Kind, ...]
    """Fair names for it."""
    make: Callable[[Material], tuple[Samples, int]]
    """The clip, and the sample at which its fault begins."""
    slack_s: float = 3
    """How far from that the onset may be found."""


def _dropped(given: Material) -> tuple[Samples, int]:
    places = [given.place(start, start + 0.08) for start in (0.55, 0.69, 0.83)]
    gone = np.concatenate([np.arange(at, at + given.length()) for at in places])
    return np.delete(given.speech, gone), places[0]


def _burst(given: Material) -> tuple[Samples, int]:
    """From white to brown, within 6 dB of the speech, and in its place or over it."""
    at, length, random = given.place(0.6, 0.9), given.length(), given.random
    hertz = fft.rfftfreq(length, 1 / RATE).clip(100)
    noise = fft.irfft(fft.rfft(random.standard_normal(length)) / hertz ** random.uniform(0, 1), length)
    noise *= given.speech.std() / noise.std() * 2 ** random.uniform(-1, 1)
    speech = given.speech.copy()
    speech[at : at + length] = noise + speech[at : at + length] * random.integers(2)
    return speech, at


def _unfinished(given: Material) -> tuple[Samples, int]:
    end = int(np.flatnonzero(np.abs(given.speech) > 0.02)[-1]) - given.length(_LAST_WORDS_S)
    return given.speech[:end], end


def _begun_again(given: Material) -> tuple[Samples, int]:
    return np.concatenate([given.speech, given.speech[: given.length((3, 6))]]), len(given.speech)


def _other_words(given: Material) -> tuple[Samples, int]:
    """In place of its own first words, or before them."""
    length = given.length((3, 5))
    return np.concatenate(
        [given.other_words()[:length], given.speech[length * given.random.integers(2) :]]
    ), 0


def _other_voice(given: Material) -> tuple[Samples, int]:
    opening, replaced = given.other_voice()
    level = given.speech[:replaced].std() / opening.std()
    return np.concatenate([opening * level, given.speech[replaced:]]), 0


def _semitones(given: Material, between: tuple[float, float]) -> float:
    return float(given.random.uniform(*between) * given.random.choice([-1, 1]))


def _drift(given: Material) -> tuple[Samples, int]:
    """Pitch and timbre move together, evenly until the end, and the pace stays."""
    before, rest = np.split(given.speech, [at := given.place(0.25, 0.4)])
    speeds = 2 ** (np.linspace(0, _semitones(given, _DRIFT_SEMITONES), len(rest)) / 12)
    places = np.cumsum(speeds)
    longer = retimed(rest, np.searchsorted(places, np.arange(0, places[-1], HOP)).tolist())
    fine = soxr.resample(longer, RATE, 4 * RATE)
    return np.concatenate([before, np.interp(4 * places, np.arange(len(fine)), fine)]), at


def _timbre_drift(given: Material) -> tuple[Samples, int]:
    """The resonances move, as if the throat grew or shrank, and the pitch stays."""
    before, rest = np.split(given.speech, [at := given.place(0.25, 0.4)])
    transform = signal.ShortTimeFFT(signal.get_window("hann", 1024), 256, RATE)
    spectra = transform.stft(rest).T
    cepstra = fft.irfft(np.log(np.abs(spectra) + 1e-4))
    cepstra[:, _ENVELOPE : 1 - _ENVELOPE] = 0
    bins = np.arange(spectra.shape[1])
    shifts = 2 ** (np.linspace(0, _semitones(given, _FORMANT_SEMITONES), len(spectra)) / 12)
    for spectrum, envelope, shift in zip(spectra, fft.rfft(cepstra).real, shifts, strict=True):
        spectrum *= np.exp(np.interp(bins / shift, bins, envelope) - envelope)
    return np.concatenate([before, transform.istft(spectra.T, k1=len(rest))]), at


SLIPS = {
    "spans dropped": Slip(("skip",), _dropped),
    "burst": Slip(("burst",), _burst),
    "last words missing": Slip(("truncation",), _unfinished),
    "begun again": Slip(("restart",), _begun_again),
    "other words first": Slip(("crosstalk",), _other_words),
    "other voice first": Slip(("other_voice",), _other_voice),
    # A drift cannot be heard at its very start.
    "voice drifts": Slip(("voice_drift",), _drift, 30),
    "timbre drifts": Slip(("voice_drift",), _timbre_drift, 30),
}
