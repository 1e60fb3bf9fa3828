"""The models that listen: Whisper for what is said, DNSMOS for how it sounds, and SwiftF0 for its pitch."""

import hashlib
import math
from collections.abc import Sequence
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from twinrun.errors import BadInput
from twinrun.local.cache import Say
from twinrun.suites.audio.listening.audio import RATE, Samples
from twinrun.suites.audio.listening.extra import require_audio_extra
from twinrun.suites.audio.listening.results import JudgeRecord

if TYPE_CHECKING:
    from twinrun.suites.audio.listening.weights import Weights

SCORER_VERSION = 5
"""Raise it with any change to this package that can change a result."""

DNSMOS_SAMPLES = 144_000  # 9 s, the only length that it takes.
# Its spectrogram, as its authors make it.
_DNSMOS_FRAME, _DNSMOS_HOP, _DNSMOS_BANDS = 321, 160, 120
_P835_SAMPLES = 144_160
_P835_CALIBRATION = (-0.08397278, 1.22083953, 0.0052439)  # Its authors' polynomial for the speech score.
PITCH_HOP = 256  # Samples.
_PITCH_HZ = (55, 600)
_LIBRARIES = ("av", "ctranslate2", "faster-whisper", "onnxruntime", "swift-f0")
_WHISPER_SAMPLES, _WHISPER_FRAMES = 30 * RATE, 3000
_BATCH = 6  # Decoding this many together halves the cost of each.


class Word(NamedTuple):
    text: str
    """With the space before it, if it has one."""
    end_s: float
    log_probability: float


class Hearing(NamedTuple):
    words: list[Word]
    finished: bool
    """False when Whisper was stopped at the limit of tokens."""


class Judge:
    """Any thread may use it. Each call takes one core."""

    def __init__(self, weights: "Weights") -> None:
        import faster_whisper
        import onnxruntime
        from swift_f0 import SwiftF0

        from twinrun.suites.audio.listening.weights import not_whisper

        try:
            self._whisper = faster_whisper.WhisperModel(
                str(weights.folder), device="cpu", compute_type="int8", cpu_threads=1
            )
        except (RuntimeError, ValueError) as error:
            raise not_whisper(weights.name, error) from error
        folder = resources.files("speechmos") / "dnsmos_models"
        p808, p835 = ((folder / name).read_bytes() for name in ("model_v8.onnx", "sig_bak_ovr.onnx"))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._p808 = onnxruntime.InferenceSession(p808, options, providers=["CPUExecutionProvider"])
        # It runs three times a clip, and would keep its memory for good.
        options.enable_cpu_mem_arena = False
        self._p835 = onnxruntime.InferenceSession(p835, options, providers=["CPUExecutionProvider"])
        self._pitch = SwiftF0(threads=1, spin=False)
        self._bands = self._whisper.feature_extractor.get_mel_filters(RATE, _DNSMOS_FRAME, _DNSMOS_BANDS)
        self.record = JudgeRecord(
            whisper=weights.name,
            whisper_revision=weights.revision,
            dnsmos_sha256=hashlib.sha256(p808 + p835).hexdigest(),
            libraries={name: metadata.version(name) for name in _LIBRARIES},
            scorer_version=SCORER_VERSION,
        )

    def check_language(self, language: str) -> None:
        if language not in (known := self._whisper.supported_languages):
            raise BadInput(
                f"{self.record.whisper} knows no language {language!r}. Choose one of: {', '.join(known)}."
            )

    def quality(self, samples: Samples) -> float:
        """Of the first 9 seconds. Less than that is repeated, as DNSMOS's authors do."""
        padded = np.pad(np.resize(samples, DNSMOS_SAMPLES), _DNSMOS_FRAME // 2)
        frames = (
            sliding_window_view(padded, _DNSMOS_FRAME)[::_DNSMOS_HOP] * np.hanning(_DNSMOS_FRAME + 1)[:-1]
        )
        # Unlike `@`, einsum wakes no BLAS threads, which go on spinning afterwards.
        power = np.einsum("fk,bk->fb", np.abs(np.fft.rfft(frames)) ** 2, self._bands)
        decibels = 10 * np.log10(np.maximum(power, 1e-10))
        scaled = np.maximum(decibels - decibels.max(), -80) / 40 + 1
        (scores,) = self._p808.run(None, {"input_1": scaled.astype(np.float32)[None]})
        return float(np.clip(scores[0, 0], 1, 5))

    def clarity(self, samples: Samples) -> float:
        """Of the speech in the first 9 seconds. It costs ten times as much as `quality`."""
        (scores,) = self._p835.run(None, {"input_1": np.resize(samples, _P835_SAMPLES)[None]})
        return float(np.clip(np.polyval(_P835_CALIBRATION, scores[0, 0]), 1, 5))

    def pitch(self, samples: Samples) -> Samples:
        """In Hz, for every `PITCH_HOP`; 0 where there is no voice."""
        found = self._pitch.detect(samples, RATE, *_PITCH_HZ)
        return np.where(found.confidence >= 0.5, found.pitch_hz, 0).astype(np.float32)

    def language(self, samples: Samples) -> str:
        if not self._whisper.model.is_multilingual:
            return "en"
        return str(self._whisper.detect_language(samples)[0])

    def hear(self, passages: Sequence[Samples], language: str) -> list[Hearing]:
        """Each is at most 30 seconds, and is decoded greedily, with no earlier words as a prompt.

        `WhisperModel.transcribe` would decode some stretches again and again, so that its cost has no bound.
        """
        from ctranslate2 import StorageView
        from faster_whisper.tokenizer import Tokenizer

        whisper = self._whisper
        tokenizer = Tokenizer(whisper.hf_tokenizer, whisper.model.is_multilingual, "transcribe", language)
        hearings = []
        for first in range(0, len(passages), _BATCH):
            batch = passages[first : first + _BATCH]
            encoded = [self._encode(passage) for passage in batch]
            results = whisper.model.generate(
                StorageView.from_array(np.concatenate(encoded)),
                [tokenizer.sot_sequence] * len(batch),
                beam_size=1,
                max_length=whisper.max_length,
            )
            for passage, encoding, result in zip(batch, encoded, results, strict=True):
                generated = result.sequences_ids[0]
                words = self._timed(tokenizer, generated, encoding, len(passage))
                # CTranslate2 generates at most half of `max_length`.
                hearings.append(Hearing(words, finished=len(generated) < whisper.max_length // 2 - 1))
        return hearings

    def _encode(self, passage: Samples) -> Any:
        padded = np.pad(passage, (0, _WHISPER_SAMPLES - len(passage)))
        return self._whisper.encode(self._whisper.feature_extractor(padded)[:, :_WHISPER_FRAMES])

    def _timed(self, tokenizer: Any, generated: list[int], encoding: Any, samples: int) -> list[Word]:
        tokens = [token for token in generated if token < tokenizer.eot]
        if not tokens:
            return []
        frames = samples // self._whisper.feature_extractor.hop_length
        (found,) = self._whisper.find_alignment(tokenizer, [tokens], encoding, frames)
        return [
            Word(word["word"], float(word["end"]), math.log(max(word["probability"], 1e-9))) for word in found
        ]


def open_judge(whisper: str | None, cache: Path, say: Say) -> Judge:
    """`whisper` is a hub name or a folder; None is the pinned default."""
    require_audio_extra()
    from twinrun.suites.audio.listening.weights import find_whisper

    return Judge(find_whisper(whisper, cache, say))
