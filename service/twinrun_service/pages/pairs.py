"""One question's two answers, made ready to be read side by side."""

import json
import os
import re
from dataclasses import dataclass

from twinrun.records.deltas import Delta
from twinrun.records.results import SuiteResult, TargetResult
from twinrun.records.samples import Sample
from twinrun.reports import phrases
from twinrun_service.answers import Answers
from twinrun_service.pages.charts import Chart
from twinrun_service.pages.positions import token_gaps
from twinrun_service.pages.wording import Badge
from twinrun_service.store import StoredSample

_LAST_WORD = re.compile(r"\S{1,24}\Z")
# GSM8K's right answer ends its worked solution.
_FINAL = "####"


@dataclass(frozen=True)
class Parted:
    shared: str
    own: str | None
    """From where the arms part; empty if this one ends there, and None if they never do."""


@dataclass(frozen=True)
class Side:
    sample: StoredSample
    passes: str
    badge: Badge | None
    score: str | None
    extracted: str | None
    answer: Parted
    reasoning: Parted

    @property
    def tool_calls(self) -> str:
        calls = self.sample.tool_calls
        return json.dumps(calls, indent=2, ensure_ascii=False) if calls else ""


@dataclass(frozen=True)
class Pair:
    answers: Answers
    prompt: str
    question: str
    """The prompt, less its examples."""
    right: str | None
    sides: dict[str, Side | None]
    gaps: Chart | None


def pair_of(answers: Answers, target: TargetResult, suite: SuiteResult) -> Pair:
    """Of several passes, it shows two that differ the way the question did."""
    delta = next((d for d in target.deltas if d.suite == suite.name and d.primary), None)
    sign = {"lost": 1, "gained": -1, None: 0}[answers.change]
    before, after = _telling(answers.before, delta, sign), _telling(answers.after, delta, -sign)
    samples = [sample for sample in (before, after) if sample]
    prompt = samples[0].prompt if samples else ""
    return Pair(
        answers=answers,
        prompt=prompt,
        question=_question(prompt),
        right=next(filter(None, map(_right_answer, samples)), None),
        sides={
            "before": _side(before, after, answers.before, delta) if before else None,
            "after": _side(after, before, answers.after, delta) if after else None,
        },
        gaps=token_gaps(before, after) if before and after else None,
    )


def parted(text: str, other: str | None) -> Parted:
    if other is None or other == text:
        return Parted(text, None)
    shared = os.path.commonprefix([text, other])  # noqa: RUF071
    if any(each[len(shared) :][:1].strip() for each in (text, other)):
        shared = _LAST_WORD.sub("", shared)
    return Parted(shared, text[len(shared) :])


def _telling(samples: list[StoredSample], delta: Delta | None, sign: int) -> StoredSample | None:
    if delta and (scored := [sample for sample in samples if delta.metric in sample.scores]):
        sign *= 1 if delta.higher_is_better else -1
        return max(scored, key=lambda sample: sign * sample.scores[delta.metric])
    return min(samples, key=lambda sample: sample.error is not None, default=None)


def _side(
    sample: StoredSample, other: Sample | None, passes: list[StoredSample], delta: Delta | None
) -> Side:
    metric = delta.metric if delta else next(iter(sample.scores), "")
    score, badge = sample.scores.get(metric), None
    said = f"pass {sample.pass_number}" if passes[1:] else ""
    if delta and score in (0, 1) and "target" in sample.detail:
        best = float(delta.higher_is_better)
        badge = Badge("good", "Right") if score == best else Badge("bad", "Wrong")
        scores = [each.scores[metric] for each in passes if metric in each.scores]
        said = said and f"{said}; right in {scores.count(best)} of {len(scores)}"
    other = other if other and not other.error else None
    return Side(
        sample=sample,
        passes=said,
        badge=badge,
        score=None
        if badge or score is None
        else f"{metric} {phrases.amount(score, delta.unit if delta else '')}",
        extracted=_extracted(sample, metric),
        answer=parted(sample.answer or "", (other.answer or "") if other else None),
        reasoning=parted(sample.reasoning or "", (other.reasoning or "") if other else None),
    )


def _extracted(sample: Sample, metric: str) -> str | None:
    found = sample.detail.get("extracted")
    found = found.get(metric.rpartition(",")[2]) if isinstance(found, dict) else found
    return None if found is None else str(found)


def _question(prompt: str) -> str:
    try:
        # A chat is kept as the JSON of its messages.
        return str(next(m["content"] for m in reversed(json.loads(prompt)) if m["role"] == "user"))
    except (ValueError, TypeError, KeyError, StopIteration, RecursionError):
        asked = prompt.rstrip().removesuffix("\nAnswer:")
        return prompt if asked == prompt.rstrip() else asked.rpartition("\n\n")[2].removeprefix("Question: ")


def _right_answer(sample: Sample) -> str | None:
    right = str(sample.detail.get("target") or sample.detail.get("reference") or "")
    listed = sample.detail.get("choices")
    choices = [
        str(choice.get("text") if isinstance(choice, dict) else choice).strip()
        for choice in (listed if isinstance(listed, list) else [])
    ]
    if right.isdecimal() and int(right) < len(choices) and right not in choices:
        return str(choices[int(right)])
    return right.rpartition(_FINAL)[2].strip() or None
