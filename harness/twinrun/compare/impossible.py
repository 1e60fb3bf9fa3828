"""Numbers that no working server gives. They often look like gains: NaN wins every `argmax`."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from twinrun.compare.summaries import Summary

# A row holds a log-likelihood for these, alone or with a length; lm-eval exponentiates only at the end.
PERPLEXITIES = ("perplexity", "word_perplexity", "byte_perplexity")
_BITS = "bits_per_byte"
_ACCURACY = re.compile(r"acc(_norm|_bytes|_mutual_info)?|exact_match|pass(@|_at_)\d+")
_ROUNDING = 1e-4
# A score beyond this counts as infinite, since sums of its squares would be.
_LARGEST_SCORE = 1e100
# A model can be certain of a short answer, but not of a text of this many words from its start.
_LONG_TEXT = 5
_NAN, _ZERO, _OUT_OF_RANGE = "is NaN", "is exactly zero", "is outside 0 to 1"


@dataclass(frozen=True)
class Fault:
    subject: str
    problem: str
    questions: frozenset[int] = frozenset()
    """Empty for a figure of the results file."""
    may_be_meant: bool = False
    """A task that averages with `nanmean` writes NaN for questions that a metric does not apply to."""


@dataclass
class RowCheck:
    """Gathers what is impossible in one samples file."""

    _found: dict[tuple[str, str, str], set[int]] = field(default_factory=lambda: defaultdict(set))
    _with_likelihoods: set[int] = field(default_factory=set)
    _certain: set[int] = field(default_factory=set)

    def add(self, doc_id: int, filter_name: str, values: Mapping[str, Any], replies: Iterable[Any]) -> None:
        """`replies` are the log-likelihoods that the server gave, from which `values` were worked out."""
        likelihoods = list(_numbers(replies))
        for likelihood in likelihoods:
            self._note("a log-likelihood", "", _likelihood_problem(likelihood), doc_id)
        for metric, value in values.items():
            problem = None
            if metric in (*PERPLEXITIES, _BITS):
                parts = list(_numbers(value if isinstance(value, list) else [value]))
                likelihoods += parts[:1]
                if parts:
                    long = metric == "word_perplexity" and parts[-1] >= _LONG_TEXT
                    problem = _likelihood_problem(parts[0], may_be_zero=not long)
                subject = f"the log-likelihood behind {metric},{filter_name}"
            else:
                problem = next((_score_problem(metric, score) for score in _numbers([value])), None)
                subject = f"{metric},{filter_name}"
            self._note(subject, metric, problem, doc_id)
        if likelihoods:
            self._with_likelihoods.add(doc_id)
            if not any(likelihoods):
                self._certain.add(doc_id)

    def faults(self, summary: Summary | None, task: str) -> Iterator[Fault]:
        for (subject, metric, problem), questions in self._found.items():
            yield from _fault(subject, problem, summary and summary.aggregation(task, metric), questions)
        if 2 * len(self._certain) > len(self._with_likelihoods):
            yield Fault("every log-likelihood", _ZERO, frozenset(self._certain))

    def _note(self, subject: str, metric: str, problem: str | None, doc_id: int) -> None:
        if problem:
            self._found[subject, metric, problem].add(doc_id)


def summary_faults(summary: Summary, task: str) -> Iterator[Fault]:
    for name, value in summary.results.get(task, {}).items():
        metric = name.rpartition(",")[0]
        if not metric or metric.endswith("_stderr"):
            continue
        # In a script without spaces, a word's perplexity can be beyond the largest score.
        for mean in _numbers([value], float if metric in PERPLEXITIES else number):
            problem = _score_problem(metric, mean)
            if not problem and ((metric in PERPLEXITIES and mean <= 1) or (metric == _BITS and mean <= 0)):
                problem = f"is {mean:g}, which takes log-likelihoods of zero or more"
            if problem:
                yield from _fault(name, problem, summary.aggregation(task, metric), ())


def not_meant(
    arm: Sequence[tuple[str, Fault]], other: Sequence[tuple[str, Fault]]
) -> list[tuple[str, Fault]]:
    """An arm's faults, each with its task, less the questions that a metric applies to on neither arm."""
    shared: dict[tuple[str, str], set[int]] = defaultdict(set)
    for task, fault in other:
        if fault.may_be_meant:
            shared[task, fault.subject] |= fault.questions
    left = []
    for task, fault in arm:
        if not fault.may_be_meant or (not fault.questions and (task, fault) not in other):
            left.append((task, fault))
        elif questions := fault.questions - shared[task, fault.subject]:
            left.append((task, replace(fault, questions=questions)))
    return left


def number(value: Any) -> float:
    parsed = math.nan if value is None else float(value)
    return parsed * math.inf if abs(parsed) > _LARGEST_SCORE else parsed


def _numbers(values: Iterable[Any], parse: Callable[[Any], float] = number) -> Iterator[float]:
    """lm-eval writes some as text. `null` is no score, and so no impossible one."""
    for value in values:
        if value is not None:
            with suppress(TypeError, ValueError, OverflowError):
                yield parse(value)


def _fault(subject: str, problem: str, aggregation: object, questions: Iterable[int]) -> Iterator[Fault]:
    # A task with a function of its own may keep its accuracy in percent.
    if aggregation in (None, "mean", "nanmean") or problem != _OUT_OF_RANGE:
        yield Fault(subject, problem, frozenset(questions), aggregation == "nanmean" and problem == _NAN)


def _score_problem(metric: str, score: float) -> str | None:
    if not math.isfinite(score):
        return _NAN if math.isnan(score) else "is infinite"
    return _OUT_OF_RANGE if _ACCURACY.fullmatch(metric) and not -_ROUNDING <= score <= 1 + _ROUNDING else None


def _likelihood_problem(likelihood: float, *, may_be_zero: bool = True) -> str | None:
    if likelihood == 0 and not may_be_zero:
        return _ZERO
    return _score_problem("", likelihood) or ("is positive" if likelihood > _ROUNDING else None)
