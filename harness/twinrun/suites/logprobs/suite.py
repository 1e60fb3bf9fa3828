"""Both arms score the same texts, which shows damage that is too small to change an answer."""

import copy
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, cast

from pydantic import JsonValue

from twinrun.errors import Inconclusive
from twinrun.records.deltas import Acceptance, Metric
from twinrun.records.failures import Diagnosis, Failure
from twinrun.records.samples import Sample
from twinrun.statistics.unbounded import FEWEST
from twinrun.suites import collapse
from twinrun.suites.asking import concurrently
from twinrun.suites.base import Suite
from twinrun.suites.checking import Checked
from twinrun.suites.client import Client, RequestFailed
from twinrun.suites.logprobs import gaps, growth
from twinrun.suites.logprobs.options import LogprobsSpec
from twinrun.suites.logprobs.texts import find_texts

# For worked, long and decoded texts: how many are asked, and how many there are with the spare ones.
# It takes 183 texts to meet, 39 times in 40, a fault that touches 2% of them.
_ON_GPUS = (256, 1024), (48, 192), (256, 1024)
_ELSEWHERE = (224, 448), (6, 48), (12, 96)
_WORKED_A_LONG_TEXT, _WORKED_A_DECODE = 4, 2
# A server holds a float for every vocabulary entry at every position scored, outside its memory plan.
_WORKED_TOKENS = 2048
_DECODED_TOKENS = 32
_CLEARLY_WORSE_NATS = 2.0


def logprob_suites(spec: LogprobsSpec, gsm8k_dir: Path | None, *, on_gpus: bool = False) -> list[Suite]:
    texts = find_texts(gsm8k_dir)
    sizes = _limited(spec.limit, len(texts.problems)) if spec.limit else _ON_GPUS if on_gpus else _ELSEWHERE
    (worked, all_worked), (long, all_long), (decoded, all_decoded) = sizes
    tokens = spec.long_tokens
    return [
        _Worked(spec, texts.source, texts.worked(all_worked), worked, _WORKED_TOKENS),
        _Long(spec, texts.source, texts.long(all_long, tokens), long, tokens),
        _Decode(spec, texts.source, texts.openings(all_decoded), decoded, _DECODED_TOKENS),
    ]


def _limited(limit: int, problems: int) -> tuple[tuple[int, int], ...]:
    worked, fewest = min(limit, problems), min(limit, FEWEST)
    long = max(worked // _WORKED_A_LONG_TEXT, fewest)
    decoded = min(max(limit // _WORKED_A_DECODE, fewest), problems)
    return (worked, worked), (long, long), (decoded, decoded)


class _Scoring(ABC):
    name: str
    _metric: ClassVar[str]
    scores_prompts = True

    def __init__(
        self, spec: LogprobsSpec, source: str, texts: list[str], count: int, max_tokens: int
    ) -> None:
        self.spec = spec
        self._max_tokens = max_tokens
        self._texts = {str(index): text for index, text in enumerate(texts)}
        self.questions, self.spare_questions = list(self._texts)[:count], list(self._texts)[count:]
        self.version = _hash(texts)
        tolerance = spec.tolerance
        self.metrics = [Metric(name=self._metric, primary=True, higher_is_better=False, tolerance=tolerance)]
        self.protocol: Mapping[str, JsonValue] = {
            "source": source,
            "sha256": _hash(texts[:count]),
            "questions": len(self.questions),
            "max_tokens": max_tokens,
        }

    def ask(self, client: Client, questions: Sequence[str]) -> Generator[Sample]:
        def put(question: str) -> Sample:
            asked = Sample(suite=self.name, question=question, prompt=self._texts[question])
            try:
                return asked.model_copy(update=self._measure(client, asked.prompt))
            except RequestFailed as failure:
                return collapse.unanswered(asked, failure)

        return concurrently(put, questions, self.spec.concurrency)

    def failure(self, samples: Sequence[Sample], baseline: Sequence[Sample] = ()) -> Failure | None:
        """Raises Inconclusive if the arms did not get the same tokens, which is neither one's failure."""
        for before, after in _pairs(baseline, samples):
            if not _same_tokens(before, after):
                raise Inconclusive(
                    f"{self.name} cannot compare the arms: they turn text {after.question} into different "
                    "tokens. Give both the same tokenizer and --max-model-len, or leave out `logprobs`."
                )
        return collapse.non_finite(samples)

    def describe(self, before: Sequence[Sample], after: Sequence[Sample]) -> Mapping[str, JsonValue]:
        pairs = [pair for pair in _pairs(before, after) if _same_tokens(*pair)]
        return self._describe(pairs) if pairs else {}

    def between_checkpoints(self, accepted: Acceptance) -> Suite:
        """Its tolerance is for rounding, which every honest quantization exceeds."""
        shown = copy.copy(self)
        shown.spec = self.spec.model_copy(update={"informational": True})
        return shown

    @abstractmethod
    def _measure(self, client: Client, text: str) -> dict[str, Any]:
        """The fields of the text's sample."""

    @abstractmethod
    def _describe(self, pairs: list[tuple[Sample, Sample]]) -> dict[str, JsonValue]: ...


class _Worked(_Scoring):
    name = "logprobs"
    _metric = "nll"
    _unscored_share = 0.0

    def failure(self, samples: Sequence[Sample], baseline: Sequence[Sample] = ()) -> Failure | None:
        if failure := super().failure(samples, baseline):
            return failure
        now, was = ([s.scores[self._metric] for s in arm if s.scores] for arm in (samples, baseline))
        if not now or fmean(now) < max(
            collapse.GUESSING_NATS, fmean(was) + _CLEARLY_WORSE_NATS if was else 0
        ):
            return None
        line = f"plain English costs it {fmean(now):.1f} nats a token, which is close to guessing"
        hint = "Run `twinrun inspect` on the checkpoint. For random weights, use only the suite `loads`."
        return Failure(kind="collapsed", diagnosis=Diagnosis(cause="unknown", line=line, hint=hint))

    def _measure(self, client: Client, text: str) -> dict[str, Any]:
        tokens, room = client.tokenize(text)
        # The server has to generate one token to answer at all.
        tokens = tokens[: min(self._max_tokens, room - 1)]
        scored = client.score(tokens)
        logprobs = scored.logprobs[1:]
        counted = logprobs[int(len(logprobs) * self._unscored_share) :]
        detail = {"tokens_sha256": _hash(tokens), "logprobs": _rounded(logprobs), "best": scored.best[1:]}
        return {"scores": {self._metric: -fmean(counted)}, "detail": detail}

    def _describe(self, pairs: list[tuple[Sample, Sample]]) -> dict[str, JsonValue]:
        return gaps.between([(_reading(before), _reading(after)) for before, after in pairs])


class _Long(_Worked):
    name = "logprobs-long"
    _metric = "late_nll"
    # The first half would only dilute an error that starts late.
    _unscored_share = 0.5

    def between_checkpoints(self, accepted: Acceptance) -> Suite:
        if self.spec.informational:
            return self
        texts = list(self._texts.values())
        return _Growing(self.spec, str(self.protocol["source"]), texts, len(self.questions), self._max_tokens)


class _Growing(_Long):
    """Asks the same, and looks only for a loss that is far larger late than early."""

    def __init__(
        self, spec: LogprobsSpec, source: str, texts: list[str], count: int, max_tokens: int
    ) -> None:
        super().__init__(spec, source, texts, count, max_tokens)
        (self._late,), self.metrics = self.metrics, []

    def check(self, before: Sequence[Sample], after: Sequence[Sample], alpha: float, alike: bool) -> Checked:
        was, now = ({s.question: _reading(s).logprobs for s in arm if s.scores} for arm in (before, after))
        delta = growth.late_loss(self.name, self._late, was, now, alpha)
        return Checked(deltas=[delta] if delta else [])


class _Decode(_Scoring):
    name = "logprobs-decode"
    _metric = "decode_gap"

    def _measure(self, client: Client, text: str) -> dict[str, Any]:
        tokens, room = client.tokenize(text)
        count = min(self._max_tokens, room // 2)
        tokens = tokens[: room - count - 1]
        decoded = client.generate(tokens, count)
        read = client.score(tokens + decoded.tokens)
        # The first token generated comes out of the prefill.
        logprobs, reread = decoded.logprobs[1:], read.logprobs[len(tokens) + 1 :]
        detail = {
            "tokens_sha256": _hash(tokens),
            "logprobs": _rounded(logprobs),
            "best": decoded.tokens[1:],
            "prompt_logprobs": _rounded(reread),
            "prompt_best": read.best[len(tokens) + 1 :],
        }
        gap = fmean(abs(one - other) for one, other in zip(logprobs, reread, strict=True))
        return {"answer": decoded.text, "scores": {self._metric: gap}, "detail": detail}

    def _describe(self, pairs: list[tuple[Sample, Sample]]) -> dict[str, JsonValue]:
        arms: list[JsonValue] = [
            {"arm": side, **gaps.size([(_reading(s, "prompt_"), _reading(s)) for s in samples])}
            for side, samples in zip(("before", "after"), zip(*pairs, strict=True), strict=True)
        ]
        same = fmean(before.answer == after.answer for before, after in pairs)
        return {"same_answer": round(same, 4), "decode_against_prefill": arms}


def _pairs(before: Sequence[Sample], after: Sequence[Sample]) -> list[tuple[Sample, Sample]]:
    """Each text's first scoring on both arms."""
    was, now = ({s.question: s for s in reversed(arm) if s.scores} for arm in (before, after))
    return [(was[question], now[question]) for question in sorted(was.keys() & now.keys(), key=int)]


def _same_tokens(before: Sample, after: Sample) -> bool:
    return before.detail["tokens_sha256"] == after.detail["tokens_sha256"]


def _reading(sample: Sample, prefix: str = "") -> gaps.Reading:
    logprobs, best = sample.detail[f"{prefix}logprobs"], sample.detail[f"{prefix}best"]
    return gaps.Reading(cast("list[float]", logprobs), cast("list[int]", best))


def _rounded(logprobs: list[float]) -> list[float]:
    return [round(value, 5) for value in logprobs]


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
