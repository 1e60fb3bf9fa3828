"""One arm's scores on one suite, gathered from its tasks and runs."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from twinrun.compare.impossible import Fault, summary_faults
from twinrun.compare.outputs import Output
from twinrun.compare.rows import LOG_PREFIX, Answers
from twinrun.records.samples import Sample
from twinrun.statistics import Total

# For samples with no results file beside them, which is where lm-eval says which way a metric runs.
_LOWER_IS_BETTER = re.compile(r"perplexity|bits_per_byte|brier|error|(^|_)(loss|wer|cer|ter|mse|mae)($|_)")
# These can fall between 0 and 1, and a results file names no aggregation where the task left it to lm-eval.
_NOT_MEANS_BY_DEFAULT = ("bits_per_byte", "brier_score", "mcc", "f1", "bleu", "chrf", "chrf++", "ter")
_GSM8K_PRIMARY_FILTER = "strict-match"


@dataclass(frozen=True)
class Run:
    """One task, asked once. `answers` is None when the comparison is unpaired."""

    output: Output
    answers: Answers | None

    def metrics(self) -> list[str]:
        """Those that are a mean over questions, in the task's own order."""
        means = self._means()
        if self.answers is None:
            return [name for name, mean in means.items() if 0 <= mean <= 1 and self._is_mean(name)]
        listed = {name: place for place, name in enumerate(means)}

        def order(name: str) -> tuple[int, bool, str]:
            place = listed.get(name.removeprefix(LOG_PREFIX), len(listed))
            filter_name = name.rpartition(",")[2]
            return place, filter_name != _GSM8K_PRIMARY_FILTER, filter_name

        return sorted(filter(self._is_mean, self.answers.scores), key=order)

    def all_metrics(self) -> set[str]:
        if self.answers is None:
            return set(self._means())
        return {*self.answers.scores, *self.answers.unpairable}

    def higher_is_better(self, name: str) -> bool | None:
        """None when the output does not say."""
        metric, summary = name.rpartition(",")[0], self.output.summary
        if name.startswith(LOG_PREFIX):
            return False
        said = summary.higher_is_better.get(self.output.task, {}).get(metric) if summary else None
        return False if said is None and _LOWER_IS_BETTER.search(metric) else said

    def inconsistencies(self) -> Iterator[str]:
        """Signs that the samples are not those that the results file beside them summed up."""
        if self.answers is None or self.output.summary is None:
            return
        counted, found = self.output.summary.questions(self.output.task), len(self.answers.fingerprints)
        if counted not in (None, found):
            yield f"{self.output.path} has {found:,} questions, but its results file counts {counted:,}."
        elif edited := [name for name in self.metrics() if name in self._means() and not self._adds_up(name)]:
            yield f"{self.output.path} does not add up to its results file's {edited[0]}; the rows were used."

    def faults(self) -> Iterator[Fault]:
        task, summary = self.output.task, self.output.summary
        if summary:
            yield from summary_faults(summary, task)
        if self.answers:
            yield from self.answers.check.faults(summary, task)

    def _means(self) -> dict[str, float]:
        return self.output.summary.means(self.output.task) if self.output.summary else {}

    def _adds_up(self, name: str) -> bool:
        rows = self.answers.scores[name].values() if self.answers else ()
        finite = [score for score in rows if math.isfinite(score)]
        return bool(finite) and math.isclose(fmean(finite), self._means().get(name, math.nan), abs_tol=1e-6)

    def _is_mean(self, name: str) -> bool:
        metric, summary = name.rpartition(",")[0], self.output.summary
        aggregation = summary and summary.aggregation(self.output.task, metric)
        if aggregation is None:
            return self.answers is not None or metric not in _NOT_MEANS_BY_DEFAULT
        return aggregation in ("mean", "nanmean") or self._adds_up(name)


@dataclass(frozen=True)
class Scores:
    tasks: Mapping[str, Sequence[Run]]
    """Each task's runs, which count as passes."""

    @property
    def runs(self) -> list[Run]:
        return [run for runs in self.tasks.values() for run in runs]

    def passes(self, metric: str) -> list[dict[str, float]]:
        passes: list[dict[str, float]] = [{} for _ in max(self.tasks.values(), key=len)]
        for task, place, answers in self._answers():
            scores = answers.scores[metric]
            passes[place] |= {f"{task}/{id_}": scores.get(id_, math.nan) for id_ in answers.fingerprints}
        return passes

    def total(self, metric: str) -> Total:
        """More passes ask no new questions, so they do not add to `n`."""
        right, count = 0.0, 0
        for task, runs in self.tasks.items():
            summaries = [run.output.summary for run in runs if run.output.summary]
            n = summaries[0].questions(task) or 0
            right += n * fmean(summary.means(task)[metric] for summary in summaries)
            count += n
        return Total(right / count, count)

    def faults(self) -> list[tuple[str, Fault]]:
        """Each with its task."""
        return list(dict.fromkeys((run.output.task, fault) for run in self.runs for fault in run.faults()))

    def generated(self) -> list[Sample]:
        return [
            sample.model_copy(update={"question": f"{task}/{doc_id}", "pass_number": place + 1})
            for task, place, answers in self._answers()
            for doc_id, sample in sorted(answers.generated.items())
        ]

    def _answers(self) -> Iterator[tuple[str, int, Answers]]:
        for task, runs in self.tasks.items():
            yield from ((task, place, run.answers) for place, run in enumerate(runs) if run.answers)
