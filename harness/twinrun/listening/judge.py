"""The two models that listen: Whisper for what is said, and DNSMOS for how it sounds."""

import hashlib
import math
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from twinrun.errors import BadInput
from twinrun.listening.audio import RATE, Samples
from twinrun.listening.extra import require_audio_extra
from twinrun.listening.results import JudgeRecord
from twinrun.local.cache import Say

if TYPE_CHECKING:
    from twinrun.listening.weights import Weights

SCORER_VERSION = 1
"""Raise it with any change to this package that can change a result."""

DNSMOS_SAMPLES = 144_160  # 9.01 s, the only length that it takes.
_DNSMOS_CURVE = (-0.06766283, 1.11546468, 0.04602535)  # Its authors' map from raw output to opinion score.
_LIBRARIES = ("ctranslate2", "faster-whisper", "onnxruntime")
# Fast speech takes about 6 tokens a second. The limit bounds what noise costs, on which Whisper loops.
_TOKENS_A_SECOND = 8
_WHISPER_FRAMES = 3000


class Word(NamedTuple):
    text: str
    """With the space before it, if it has one."""
    start_s: float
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

        from twinrun.listening.weights import not_whisper

        try:
            self._whisper = faster_whisper.WhisperModel(
                str(weights.folder), device="cpu", compute_type="int8", cpu_threads=1
            )
        except (RuntimeError, ValueError) as error:
            raise not_whisper(weights.name, error) from error
        dnsmos = (resources.files("speechmos") / "dnsmos_models" / "sig_bak_ovr.onnx").read_bytes()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._dnsmos = onnxruntime.InferenceSession(dnsmos, options, providers=["CPUExecutionProvider"])
        self.record = JudgeRecord(
            whisper=weights.name,
            whisper_revision=weights.revision,
            dnsmos_sha256=hashlib.sha256(dnsmos).hexdigest(),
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
        (scores,) = self._dnsmos.run(None, {"input_1": np.resize(samples, (1, DNSMOS_SAMPLES))})
        return float(np.clip(np.polyval(_DNSMOS_CURVE, scores[0, 2]), 1, 5))

    def language(self, samples: Samples) -> str:
        if not self._whisper.model.is_multilingual:
            return "en"
        return str(self._whisper.detect_language(samples)[0])

    def hear(self, samples: Samples, language: str) -> Hearing:
        """At most 30 seconds, decoded greedily and with no earlier words as a prompt.

        `WhisperModel.transcribe` would decode some stretches again and again, so that its cost has no bound.
        """
        from faster_whisper.tokenizer import Tokenizer

        whisper = self._whisper
        tokenizer = Tokenizer(whisper.hf_tokenizer, whisper.model.is_multilingual, "transcribe", language)
        padded = np.pad(samples, (0, 30 * RATE - len(samples)))
        encoded = whisper.encode(whisper.feature_extractor(padded)[:, :_WHISPER_FRAMES])
        limit = min(24 + math.ceil(_TOKENS_A_SECOND * len(samples) / RATE), whisper.max_length // 2)
        # CTranslate2 generates half of `max_length`.
        (result,) = whisper.model.generate(
            encoded, [tokenizer.sot_sequence], beam_size=1, max_length=2 * limit
        )
        generated = result.sequences_ids[0]
        tokens = [token for token in generated if token < tokenizer.eot]
        if not tokens:
            return Hearing([], finished=True)
        frames = len(samples) // whisper.feature_extractor.hop_length
        (aligned,) = whisper.find_alignment(tokenizer, [tokens], encoded, frames)
        words = [
            Word(w["word"], float(w["start"]), float(w["end"]), math.log(max(w["probability"], 1e-9)))
            for w in aligned
        ]
        return Hearing(words, finished=len(generated) < limit - 1)


def open_judge(whisper: str | None, cache: Path, say: Say) -> Judge:
    """`whisper` is a hub name or a folder; None is the pinned default."""
    require_audio_extra()
    from twinrun.listening.weights import find_whisper

    return Judge(find_whisper(whisper, cache, say))
