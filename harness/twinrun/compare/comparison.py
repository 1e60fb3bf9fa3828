"""Match two outputs task by task, pair their scores, and come to a verdict."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import Field, JsonValue

from twinrun.compare import guards, impossible, sameness
from twinrun.compare.outputs import UNNAMED, Output, find_outputs, holds
from twinrun.compare.rows import LOG_PREFIX, doc_ids, read_answers
from twinrun.compare.scores import Run, Scores
from twinrun.errors import BadInput
from twinrun.records.deltas import Acceptance, Delta, Metric
from twinrun.records.samples import Side
from twinrun.records.verdicts import Verdict, overall
from twinrun.statistics import Rule, paired, unpaired
from twinrun.suites import collapse

Outputs = Mapping[str, Sequence[Output]]

_FAULTS_NAMED = 5
_PLAINLY_A_SCORE = re.compile(r"acc|match|f1|pass|^em,")


class _NoMetric(Exception):
    """A suite has no score that can be compared."""


class Comparison(Acceptance):
    verdict: Verdict
    deltas: list[Delta]
    notes: list[str]
    models: dict[Side, str] = Field(default_factory=dict)
    protocols: dict[str, dict[str, JsonValue]] = Field(default_factory=dict)
    """By suite, how lm-eval says that it asked."""
    command: str = ""
    """Repeats the comparison."""


def compare(
    before: Path,
    after: Path,
    rule: Rule,
    *,
    tolerance: float,
    tasks: Sequence[str] = (),
    metric: str | None = None,
    all_runs: bool = False,
    leave_out: Sequence[str] = (),
) -> Comparison:
    """`tolerance` is in nats, for perplexities. Only the newest run counts, unless `all_runs`."""
    sameness.require_different_files([before], [after])
    first, second = _match_tasks(before, after, tasks, leave_out)
    nested = [(outer, inner) for outer, inner in ((before, after), (after, before)) if holds(outer, inner)]
    notes = [f"{outer} was read without {inner}, which is the other arm." for outer, inner in nested]
    if leave_out:
        notes.append(f"Left out as asked: {', '.join(leave_out)}.")
    if not all_runs:
        notes += [*_older_runs(before, first), *_older_runs(after, second)]
        first, second = ({task: runs[-1:] for task, runs in arm.items()} for arm in (first, second))
    suites = defaultdict(list)
    for task in first:
        sameness.require_different_files(*([output.path for output in arm[task]] for arm in (first, second)))
        suites[_suite_of(first[task][-1], second[task][-1])].append(task)
    deltas, verdicts, unscored, unjudged = [], [], [], []
    for name, members in suites.items():
        suite = _Suite(name, *({task: arm[task] for task in members} for arm in (first, second)))
        # Differences between such scores would be shown as gains and losses, and are neither.
        unsound = [*suite.impossible_numbers(), *suite.copies()]
        try:
            found = [] if unsound else suite.deltas(metric, tolerance, rule.shared(len(suites)))
        except _NoMetric as error:
            found = []
            unscored.append(str(error))
        if rule.accepts_a_loss and found and not found[0].acceptable:
            # Its tolerance is for rounding, which every honest quantization exceeds.
            found[0] = found[0].model_copy(update={"informational": True, "note": None})
            unjudged.append(f"{name} has no score between 0 and 1, so the acceptable loss cannot judge it.")
        deltas += found
        verdicts += [*unsound, *(delta.verdict for delta in found if delta.decides), *suite.collapses()]
        notes += suite.notes
    if len(unscored) == len(suites):
        raise BadInput(unscored[0])
    if unscored or unjudged:
        # The other tasks can show harm, but cannot clear these.
        verdicts.append(Verdict.UNDECIDED)
        notes += [*unscored, *unjudged, "Such a task prevents a pass, unless --leave-out names it."]
    if not verdicts:
        notes.append("No task has a score that could show a loss. Compare on a task that the model can do.")
    verdict = overall(verdicts or [Verdict.UNDECIDED])
    return Comparison(
        verdict=verdict,
        deltas=deltas,
        notes=list(dict.fromkeys(notes)),
        models={"before": _model(before, first), "after": _model(after, second)},
        protocols={name: _protocol(first[members[0]][-1]) for name, members in suites.items()},
        **rule.acceptance(),
    )


def _model(path: Path, outputs: Outputs) -> str:
    summaries = (runs[-1].summary for runs in outputs.values())
    return next((summary.model_name for summary in summaries if summary and summary.model_name), path.name)


def _protocol(output: Output) -> dict[str, JsonValue]:
    return guards.protocol(output.summary, output.task) if output.summary else {}


def _match_tasks(
    before: Path, after: Path, wanted: Sequence[str], unwanted: Sequence[str]
) -> tuple[Outputs, Outputs]:
    first, second = _wanted(before, after, wanted), _wanted(after, before, wanted)
    _leave_out(unwanted, first, second)
    for path, renamed, other in ((after, second, first), (before, first, second)):
        outputs = [output for runs in renamed.values() for output in runs]
        # lm-eval stamps its files. Whether a renamed one has the other's task shows in its questions.
        if path.is_file() and outputs[0].has_samples and not outputs[0].stamp and len(other) == 1:
            task = outputs[0].task if UNNAMED in other else next(iter(other))
            renamed.clear()
            renamed[task] = [replace(outputs[0], task=task)]
    if first.keys() != second.keys():
        only = [
            f"only {path} has {', '.join(sorted(extra))}"
            for path, extra in ((before, first.keys() - second.keys()), (after, second.keys() - first.keys()))
            if extra
        ]
        raise BadInput(f"The arms ran different tasks: {'; '.join(only)}. Use --task or --leave-out.")
    return first, second


def _leave_out(names: Sequence[str], *arms: dict[str, list[Output]]) -> None:
    known = [(arm, task, {task, _suite_of(outputs[-1])}) for arm in arms for task, outputs in arm.items()]
    if unknown := set(names).difference(*(spellings for _, _, spellings in known)):
        raise BadInput(f"Neither arm has a task {min(unknown)} to leave out.")
    for arm, task, spellings in known:
        if spellings.intersection(names):
            del arm[task]
    if not all(arms):
        raise BadInput("--leave-out leaves no task to compare.")


def _wanted(path: Path, other_arm: Path, wanted: Sequence[str]) -> dict[str, list[Output]]:
    found = find_outputs(path, other_arm)
    if not wanted or list(found) == [UNNAMED]:
        return found
    names = {task: {task, _suite_of(outputs[-1])} for task, outputs in found.items()}
    if unknown := set(wanted).difference(*names.values()):
        raise BadInput(f"{path} has no task {min(unknown)}. It has {', '.join(found)}.")
    return {task: outputs for task, outputs in found.items() if names[task].intersection(wanted)}


def _suite_of(*outputs: Output) -> str:
    return next((o.summary.suite(o.task) for o in outputs if o.summary), outputs[0].task)


def _older_runs(path: Path, outputs: Outputs) -> Iterator[str]:
    for runs in outputs.values():
        if len(runs) > 1:
            yield (
                f"{path} holds {len(runs)} runs, and the newest ({runs[-1].stamp or runs[-1].path}) was "
                "used. If they are all of the same build, --all-runs counts each as a pass."
            )


class _Suite:
    """A task, or a group of tasks that lm-eval scores as one."""

    def __init__(self, name: str, before: Outputs, after: Outputs) -> None:
        self._name = name
        outputs = [output for arm in (before, after) for runs in arm.values() for output in runs]
        self._paired = all(output.has_samples for output in outputs)
        if not self._paired:
            _require_counts(outputs)
        for task, (reference, *others) in before.items():
            for other in (*others, *after[task]):
                guards.require_same_settings(reference, other, prompts_seen=self._paired)
        self._before, self._after = self._read(before), self._read(after)
        for task, (first, *rest) in self._before.tasks.items():
            for run in (*rest, *self._after.tasks[task]):
                if first.answers and run.answers:
                    guards.require_same_questions(first.answers, run.answers)
        self._runs = [*self._before.runs, *self._after.runs]
        self.notes = [note for run in self._runs for note in run.inconsistencies()]
        if not self._paired:
            self.notes.append(
                "Without both arms' samples only the mean scores were compared, which is far less sensitive. "
                "Run lm_eval with --log_samples and give its folders: pairing the answers narrows the "
                "interval, counts the questions lost and gained, and checks that the prompts were the same."
            )

    def deltas(self, wanted: str | None, tolerance: float, rule: Rule) -> list[Delta]:
        names = self._shared_metrics()
        primary = next((n for n in names if wanted is None or wanted in _spellings(n)), None)
        if primary is None:
            raise BadInput(f"{self._name} has no metric {wanted}. Choose one of: {'; '.join(names)}.")
        if wanted is None:
            self._require_first_metrics(names)
        deltas = []
        for name in sorted(names, key=lambda name: name != primary):
            metric = Metric(
                name=name,
                primary=name == primary,
                higher_is_better=self._higher_is_better(name),
                tolerance=tolerance if name.startswith(LOG_PREFIX) else None,
            )
            if delta := self._delta(metric, rule):
                deltas.append(delta)
            elif metric.primary:
                raise BadInput(f"No question of {self._name} has a finite {name} on both arms.")
        return deltas

    def impossible_numbers(self) -> list[Verdict]:
        before, after = self._before.faults(), self._after.faults()
        was, now = impossible.not_meant(before, after), impossible.not_meant(after, before)
        for side, faults in (("before", was), ("after", now)):
            for task, fault in faults[:_FAULTS_NAMED]:
                where = f"for {doc_ids(fault.questions)}" if fault.questions else "in its results file"
                self.notes.append(f"{task} is impossible on {side}: {fault.subject} {fault.problem} {where}.")
        if now:
            return [Verdict.STILL_BROKEN if was else Verdict.BROKE]
        if was:
            self.notes.append(f"{self._name} has no sound baseline. Compare after with a build that works.")
        return [Verdict.UNDECIDED] if was else []

    def copies(self) -> list[Verdict]:
        for task in self._before.tasks:
            arms = ([run.output for run in arm.tasks[task]] for arm in (self._before, self._after))
            if note := sameness.copied(*arms):
                self.notes.append(note)
                return [Verdict.UNDECIDED]
        return []

    def collapses(self) -> list[Verdict]:
        """Scores alone would call two equally collapsed arms unharmed."""
        before, after = self._before.generated(), self._after.generated()
        was = collapse.judge(before, chat=True)
        now = collapse.judge(after, () if was else before, chat=True)
        for side, failure in (("before", was), ("after", now)):
            if failure:
                self.notes.append(f"{self._name} collapsed on {side}: {failure.diagnosis.line}.")
        return [Verdict.STILL_BROKEN if was else Verdict.BROKE] if now else []

    def _read(self, outputs: Outputs) -> Scores:
        return Scores(
            {
                task: [Run(output, read_answers(output.path) if self._paired else None) for output in runs]
                for task, runs in outputs.items()
            }
        )

    def _shared_metrics(self) -> list[str]:
        """Perplexities come last, so that an accuracy is the primary metric where there is one."""
        first, *others = (run.metrics() for run in self._runs)
        names = [name for name in first if all(name in other for other in others)]
        left_out = "; ".join(sorted({name for run in self._runs for name in run.all_metrics()} - set(names)))
        reason = "one number a question" if self._paired else "a mean between 0 and 1"
        if not names:
            advice = "Choose other tasks with --task." if self._paired else "Run lm_eval with --log_samples."
            found = left_out or "none at all"
            raise _NoMetric(f"{self._name} has no metric that is {reason} on both arms ({found}). {advice}")
        if left_out:
            self.notes.append(f"{self._name}: left out, as not {reason} on both arms: {left_out}.")
        return sorted(names, key=lambda name: name.startswith(LOG_PREFIX))

    def _require_first_metrics(self, shared: Sequence[str]) -> None:
        """Otherwise an arm with no score on the primary metric would be judged on a more lenient one."""
        for run in self._runs:
            if (first := run.metrics()[0]) not in shared:
                raise BadInput(
                    f"{run.output.path} scores {first}, but not every output of {self._name} does. "
                    f"Check them, or choose with --metric among: {'; '.join(shared)}."
                )

    def _higher_is_better(self, name: str) -> bool:
        said = [way for run in self._runs if (way := run.higher_is_better(name)) is not None]
        if not said and not _PLAINLY_A_SCORE.search(name):
            self.notes.append(f"No results file says which way {name} runs, so higher was taken as better.")
        return all(said)

    def _delta(self, metric: Metric, rule: Rule) -> Delta | None:
        before, after = self._before, self._after
        if self._paired:
            return paired(self._name, metric, before.passes(metric.name), after.passes(metric.name), rule)
        return unpaired(self._name, metric, before.total(metric.name), after.total(metric.name), rule)


def _require_counts(outputs: Sequence[Output]) -> None:
    for output in outputs:
        if output.summary is None:
            other = next(each.path for each in outputs if not each.has_samples)
            raise BadInput(
                f"{output.path} has only samples, and {other} only mean scores. "
                "Give samples for both arms, or results files for both."
            )
        if not output.summary.questions(output.task):
            raise BadInput(f"{output.path} does not say in `n-samples` how many questions {output.task} had.")


def _spellings(name: str) -> set[str]:
    names = {name, name.removeprefix(LOG_PREFIX)}
    return names | {each.rpartition(",")[0] for each in names}
