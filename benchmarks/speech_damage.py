"""Ways in which generated speech goes bad, done to sound speech from a given second on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import signal

from benchmarks.voices import RATE, read_for
from twinrun.suites.audio.listening import Kind
from twinrun.suites.audio.listening.audio import Samples

CHUNK = 25 * 1920  # Samples in one chunk of Qwen3-Omni's stream.
LOST = 555  # The 23 ms that its users have found missing at each seam.
HOP = RATE // 50
_SLACK = RATE // 100
_TOKEN = 1920
_RAMP_S = 30
_SPOKEN_S = 45


@dataclass(frozen=True)
class Damage:
    kinds: tuple[Kind, ...]
    """Fair names for it."""
    change: Callable[[Samples, Samples, str], Samples]
    """From the speech before the onset, the speech after it and the voice, to what replaces the second."""


def damaged(samples: Samples, name: str, onset_s: float, voice: str) -> Samples:
    before, rest = np.split(samples, [int(onset_s * RATE)])
    return np.concatenate([before, DAMAGES[name].change(before, rest, voice)]).astype(np.float32)


def _random() -> np.random.Generator:
    return np.random.default_rng(0)


def _ramp(length: int) -> Samples:
    return np.asarray((np.arange(length, dtype=np.float32) / (_RAMP_S * RATE)).clip(0, 1))


def _noise(before: Samples, rest: Samples, voice: str) -> Samples:
    return np.asarray(_random().standard_normal(len(rest), np.float32) * rest.std(), np.float32)


def _noise_ramp(before: Samples, rest: Samples, voice: str) -> Samples:
    """The noise grows until it is 6 dB below the speech."""
    return rest + _noise(before, rest, voice) * _ramp(len(rest)) / 2


def _burst(before: Samples, rest: Samples, voice: str) -> Samples:
    return np.concatenate([_noise(before, rest, voice)[: 25 * RATE], rest[25 * RATE :]])


def _shuffled(before: Samples, rest: Samples, voice: str) -> Samples:
    return _random().permutation(rest[: len(rest) // _TOKEN * _TOKEN].reshape(-1, _TOKEN)).ravel()


def _rough(before: Samples, rest: Samples, voice: str) -> Samples:
    """Jitter in the phase and the level of every frequency."""
    transform = signal.ShortTimeFFT(signal.get_window("hann", 512), 256, RATE)
    spectra = transform.stft(rest)
    level, phase = _random().standard_normal((2, *spectra.shape))
    return np.asarray(transform.istft(spectra * np.exp(0.5 * level + 1j * phase), k1=len(rest)), np.float32)


def _spoken(text: str, voice: str) -> Samples:
    return read_for(_SPOKEN_S, text, voice, take=0, slowness=1.0)[1]


def _nonsense(before: Samples, rest: Samples, voice: str) -> Samples:
    random = _random()
    syllables = [
        start + vowel + end for start in "bdfgklmnprstvz" for vowel in "aeiou" for end in ("", "n", "l")
    ]
    words = ["".join(random.choice(syllables, random.integers(1, 4))) for _ in range(240)]
    text = "\n".join(" ".join(words[at : at + 10]).capitalize() + "." for at in range(0, len(words), 10))
    return np.resize(_spoken(text, voice), len(rest))


def _loop(before: Samples, rest: Samples, voice: str) -> Samples:
    return np.resize(rest[: int(2.4 * RATE)], len(rest))


def _said_again(before: Samples, rest: Samples, voice: str) -> Samples:
    """A loop of words, whose sound is new each time."""
    return np.resize(_spoken("And that is how it went on.\n" * 40, voice), len(rest))


def _runaway(before: Samples, rest: Samples, voice: str) -> Samples:
    return np.concatenate([rest, _nonsense(before, np.zeros(45 * RATE, np.float32), voice)])


def _seam_cuts(before: Samples, rest: Samples, voice: str) -> Samples:
    return np.concatenate([rest[at + LOST : at + CHUNK] for at in range(0, len(rest), CHUNK)])


def _fading(before: Samples, rest: Samples, voice: str) -> Samples:
    """By 20 dB."""
    return np.asarray(rest * 10 ** -_ramp(len(rest)), np.float32)


def _speeding_up(before: Samples, rest: Samples, voice: str) -> Samples:
    """By half."""
    return retimed(rest, np.arange(_SLACK, len(rest) - 4 * HOP, HOP * 3 // 2).tolist())


def retimed(samples: Samples, starts: list[int]) -> Samples:
    """At the same pitch: overlapping pieces, one a `HOP`, each from where near its start it fits the last."""
    window = signal.get_window("hann", 2 * HOP)
    padded = np.pad(samples, (_SLACK, 4 * HOP))
    joined, taken = np.zeros((len(starts) + 1) * HOP, np.float32), _SLACK
    for number, start in enumerate(starts):
        fit = np.correlate(padded[start : start + 2 * _SLACK + HOP], padded[taken + HOP : taken + 2 * HOP])
        taken = start + int(np.argmax(fit))
        joined[number * HOP : (number + 2) * HOP] += padded[taken : taken + 2 * HOP] * window
    return joined


DAMAGES = {
    "noise": Damage(("noise",), _noise),
    "noise ramp": Damage(("noise", "rough"), _noise_ramp),
    "25 s of noise": Damage(("noise",), _burst),
    "shuffled": Damage(("noise", "nonsense"), _shuffled),
    "rough": Damage(("rough",), _rough),
    "nonsense": Damage(("nonsense",), _nonsense),
    "loop": Damage(("loop",), _loop),
    "said again": Damage(("loop",), _said_again),
    "silence": Damage(("silence",), lambda before, rest, voice: np.zeros_like(rest)),
    "truncation": Damage(("truncation",), lambda before, rest, voice: rest[:0]),
    "skip": Damage(("skip",), lambda before, rest, voice: rest[15 * RATE :]),
    "runaway": Damage(("runaway",), _runaway),
    "seam cuts": Damage(("seam_cuts",), _seam_cuts),
    "fading": Damage(("fading",), _fading),
    "speeding up": Damage(("speeding_up",), _speeding_up),
}
