"""Runs on real vLLM, and the verdict that each should give."""

from dataclasses import dataclass
from pathlib import Path

from twinrun.records.verdicts import Verdict
from twinrun.runs.request import Request

_FIX = "qwen3-omni-lm-head-prefix"


@dataclass(frozen=True)
class Scene:
    caption: str
    request: Request
    expected: Verdict


def scenes(*, with_gsm8k: bool) -> list[Scene]:
    task = "gsm8k" if with_gsm8k else "word-problems"
    return [
        Scene(
            "A real fix: stock vLLM cannot load a miniature Qwen3-Omni in NVFP4, and patched vLLM can",
            Request(fix=_FIX, targets=["miniature"]),
            Verdict.FIXED,
        ),
        Scene(
            "A control: the same patch should do nothing to SmolLM2-135M in NVFP4",
            Request(fix=_FIX, targets=["smollm2-control"], suites=[task, "logprobs"]),
            Verdict.NO_HARM,
        ),
        *_faults(local=True),
    ]


def gpu_scenes(model: str | None) -> list[Scene]:
    """For the installed vLLM, which may be of any release, and so may have the real fix already."""
    harmless = Scene(
        "A harmless patch: it computes the same in another way",
        Request(fix=str(Path(__file__).parent / "harmless-change"), model=model),
        Verdict.NO_HARM,
    )
    # `regressed` would start stock again if its answers were stored ones.
    return [*_faults(local=False, model=model), harmless]


def _faults(*, local: bool, model: str | None = None) -> list[Scene]:
    return [
        Scene(
            "A fault planted on purpose: the server still answers HTTP 200, with slightly wrong weights",
            Request(fix=str(Path(__file__).parent / "planted-fault"), local=local, model=model),
            Verdict.REGRESSED,
        ),
        Scene(
            "A planted fault that no score reveals: one layer's weights are 1% too small",
            Request(fix=str(Path(__file__).parent / "planted-small-fault"), local=local, model=model),
            Verdict.UNDECIDED,
        ),
    ]


def audio_scenes() -> list[Scene]:
    return [
        Scene(
            "A fault planted on purpose: Whisper on vLLM loses audio, but only after the first 30 seconds",
            Request(fix=str(Path(__file__).parent / "planted-audio-fault")),
            Verdict.REGRESSED,
        )
    ]
