"""What the arms of one target have answered in one suite, and what that adds up to."""

import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from twinrun.files.spool import Spool
from twinrun.records.deltas import Delta, Metric
from twinrun.records.failures import Diagnosis, Failure
from twinrun.records.results import NoiseFloor, Role, SuiteResult
from twinrun.records.samples import Sample
from twinrun.records.verdicts import Verdict
from twinrun.runs.judgement import SCORE_OF_NOTHING
from twinrun.runs.tries import Tries
from twinrun.statistics import Ask, Rule, Trial, flip_rate, paired, unstable
from twinrun.suites import collapse
from twinrun.suites.base import Proofreading, ScoredLater, Suite
from twinrun.suites.checking import Checked, Checking
from twinrun.suites.inside import Dissecting, Dissection


@dataclass
class Pass:
    role: Role
    attempt: int
    ask: Ask
    samples: Sequence[Sample] = ()
    whole: bool = False
    seconds: float = 0.0
    tries: Tries | None = None

    def __post_init__(self) -> None:
        self.hold(self.samples)

    def add(self, sample: Sample) -> None:
        self._spool.append(sample)
        self.errors += sample.error is not None
        for metric, score in sample.scores.items():
            self._scores.setdefault(metric, {})[sys.intern(sample.question)] = score

    def hold(self, samples: Iterable[Sample]) -> None:
        """In place of those that it had. Only their scores stay in memory."""
        self.samples = self._spool = Spool[Sample]()
        self.errors = 0
        self._scores: dict[str, dict[str, float]] = {}
        for sample in samples:
            self.add(sample)

    def scores(self, metric: Metric) -> dict[str, float]:
        return self._scores.get(metric.name, {})


def deciding_metric(suite: Suite) -> Metric | None:
    return None if suite.spec.informational else _primary(suite)


class Answers:
    def __init__(self, suite: Suite, rule: Rule, *, turns: bool, alike: bool = True) -> None:
        """`alike` is whether the arms have the same arguments and checkpoint."""
        self.suite, self._alike = suite, alike
        self.rephrasing: str | None = None
        """Says why the suite is no longer in the form that it was prepared in."""
        self.scored_later = isinstance(suite, ScoredLater)
        self._rule = rule.model_copy(update={"max_passes": 1}) if self.scored_later else rule
        self._turns = turns
        self._passes: list[Pass] = []
        self._asked_of_before: list[Ask] = []
        self._refusal: str | None = None
        self._trial = self._replayed()
        self._dissected: tuple[object, Dissection] | None = None
        self._checked: tuple[object, Checked] | None = None

    @property
    def regressed(self) -> bool:
        deltas = self._trial.deltas() if self._trial else self.checked().deltas
        return any(delta.decides and delta.verdict is Verdict.REGRESSED for delta in deltas)

    def failure_of_after(self) -> Failure | None:
        """Its passes, held to what `before` has now."""
        passes = (done.samples for done in self._passes if done.role == "after")
        return next(filter(None, (self._failure(done, self.samples("before")) for done in passes)), None)

    def doubt(self) -> str | None:
        """Why this suite must keep the patch from passing, though no deciding metric of its own fell."""
        name, deltas = self.suite.name, self.deltas()
        if self.suite.spec.informational:
            return None
        if forgiven := [f"{name}: {found.sentence}" for found in self.damage() if found.beyond_noise]:
            return " ".join([*forgiven, "The score forgives that, so read those answers."])
        if isinstance(self.suite, Checking):
            open_ = [delta for delta in deltas if delta.decides and delta.verdict is Verdict.UNDECIDED]
            unsure = [f"There may be a fault {delta.finding}." for delta in open_]
            return " ".join([*unsure, "Read those answers."]) if unsure else self._refusal
        if any(delta.decides for delta in deltas):
            return next(filter(None, map(_fallen, deltas)), None)
        if self._refusal or not deltas:
            return self._refusal
        for role in ("before", "after"):
            if suspicion := self._suspicion(role):
                return suspicion
        for delta in deltas:
            worth_judging = delta.before >= SCORE_OF_NOTHING and delta.verdict is Verdict.UNDECIDED
            if not delta.informational and (worth_judging or delta.verdict is Verdict.REGRESSED):
                return (
                    f"Stock scores too little on the primary metric of {name}, and {delta.metric} may be "
                    "worse. Making that the suite's `metric` would decide it."
                )
        return None

    def doubt_of_after(self) -> str | None:
        """Why it cannot be called sound, where there is no sound `before` to hold it to."""
        if self.suite.spec.informational:
            return None
        return self._refusal or self.checked().suspicion or self._suspicion("after")

    def damage(self) -> Sequence[collapse.Damage]:
        before, after = self.samples("before"), self.samples("after")
        return self.suite.damage(before, after) if isinstance(self.suite, Proofreading) and before else []

    def dissection(self) -> Dissection | None:
        """None unless this suite compares modules."""
        if not isinstance(self.suite, Dissecting):
            return None
        if self._dissected is None or self._dissected[0] != self._stage:
            self._dissected = self._stage, self.suite.dissect(self.samples("before"), self.samples("after"))
        return self._dissected[1]

    def checked(self) -> Checked:
        """Empty unless this is a suite of checks, and after has been through it."""
        if not (isinstance(self.suite, Checking) and any(done.whole for done in self._own("after"))):
            return Checked()
        if self._checked is None or self._checked[0] != self._stage:
            before, after = self.samples("before"), self.samples("after")
            self._checked = self._stage, self.suite.check(before, after, self._rule.alpha, self._alike)
        return self._checked[1]

    @property
    def _stage(self) -> object:
        return [(done.role, done.attempt, done.whole) for done in self._passes]

    def tries(self, role: Role) -> Tries:
        return Tries.summed(done.tries for done in self._passes if done.role == role and done.tries)

    def unchecked_score(self) -> float | None:
        """After's on its best metric, if this is a task and has no floor."""
        spec, means = self.suite.spec, self._overall("after")
        scores = (m.name for m in self.suite.metrics if m.tolerance is None and m.higher_is_better)
        if spec.informational or spec.floor is not None or self.scored_later:
            return None
        return max((means[name] for name in scores if name in means), default=None)

    def floor_is_noise(self) -> bool:
        """Whether the arms lie on either side of the floor without differing beyond noise."""
        metric = deciding_metric(self.suite)
        if metric is None or bool(self._below_floor("before")) == bool(self._below_floor("after")):
            return False
        delta = self.against("before", metric, self._rule)
        return delta is not None and delta.losses[0] <= 0 <= delta.losses[1]

    def _suspicion(self, role: Role) -> str | None:
        if (odd := collapse.suspicion(self.samples(role))) is None:
            return None
        name = self.suite.name
        return f"{role.title()} may have collapsed in {name}: {odd}. More questions would decide it."

    def forget(self, role: Role, attempt: int) -> None:
        """A start that went wrong may have answered wrongly before it showed."""
        self._passes = [done for done in self._passes if (done.role, done.attempt) != (role, attempt)]
        self._trial = self._replayed()

    def samples(self, role: Role) -> Sequence[Sample]:
        """Of the arm's first pass."""
        return next((done.samples for done in self._own(role)), [])

    def deltas(self) -> list[Delta]:
        deltas = self._trial.deltas() if self._trial else []
        tried = _primary(self.suite) if deltas else None
        why = "The target marks it informational." if self._trial is None else "An arm did not finish."
        for metric in self.suite.metrics:
            if metric != tried and (delta := self.against("before", metric, self._rule)):
                shown = {"informational": True, "note": why} if metric.primary else {"note": None}
                deltas.append(delta if metric.primary and tried else delta.model_copy(update=shown))
        return [*deltas, *self.checked().deltas]

    def against(self, role: Role, metric: Metric, rule: Rule) -> Delta | None:
        first, second = self._scores(role, metric), self._scores("after", metric)
        return paired(self.suite.name, metric, first, second, rule, questions=self.suite.questions)

    def result(self, fingerprint: str, floor: NoiseFloor | None, *, null: bool) -> SuiteResult:
        roles = list(dict.fromkeys(done.role for done in self._passes))
        errors = {role: sum(done.errors for done in self._passes if done.role == role) for role in roles}
        before, after = self.samples("before"), self.samples("after")
        result = SuiteResult(
            name=self.suite.name,
            protocol=dict(self.suite.protocol),
            fingerprint=fingerprint,
            scores={role: means for role in roles if (means := self._overall(role))},
            passes={role: len(self._own(role)) for role in roles},
            added={
                role: sum(len(d.ask.added or ()) for d in self._passes if d.role == role) for role in roles
            },
            failed_requests={role: count for role, count in errors.items() if count},
            failed_tries={role: count for role in roles if (count := self.tries(role).failed)},
            lost=list(self.checked().lost),
            figures=dict(self.suite.describe(before, after)) if before and after else {},
        )
        metric = _primary(self.suite)
        if metric is None or metric.tolerance is not None or not (before and after):
            return result
        return result.model_copy(update=self._changed_answers(metric, floor, null=null))

    def _add(self, current: Pass) -> None:
        self._passes.append(current)
        if current.role == "before":
            self._asked_of_before.append(current.ask)

    def _refuse(self, why: str) -> None:
        self._passes, self._trial, self._refusal = [], None, why

    def _changed_answers(self, metric: Metric, floor: NoiseFloor | None, *, null: bool) -> dict[str, object]:
        first, second = self._scores("before", metric), self._scores("after", metric)
        before, after = _means(first), _means(second)
        sign = 1 if metric.higher_is_better else -1
        gains = {q: sign * (after[q] - before[q]) for q in self.suite.questions if q in before and q in after}
        flipping = unstable([*first, *second]) if null else unstable(first) | unstable(second)
        flipping.update(floor.unstable if floor else ())
        return {
            "lost": sorted((question for question, gain in gains.items() if gain < 0), key=gains.__getitem__),
            "gained": [question for question, gain in gains.items() if gain > 0],
            "unstable": [question for question in gains if question in flipping],
            "flip_rate": flip_rate(first[0], second[0]),
            "noise_floor": floor,
        }

    def _own(self, role: Role) -> list[Pass]:
        """The arm's passes over the suite's own questions."""
        return [done for done in self._passes if done.role == role and done.ask.added is None]

    def _scores(self, role: Role, metric: Metric) -> list[dict[str, float]]:
        return [done.scores(metric) for done in self._own(role)]

    def _overall(self, role: Role) -> dict[str, float]:
        means = {metric.name: _means(self._scores(role, metric)) for metric in self.suite.metrics}
        return {name: statistics.fmean(scores.values()) for name, scores in means.items() if scores}

    def _failure(self, samples: Sequence[Sample], baseline: Sequence[Sample]) -> Failure | None:
        failure = self.suite.failure(samples, baseline)
        # A token limit that is too tight spoils this suite's score, and says nothing of the arm.
        return None if failure and failure.kind == "cut_off" and self.suite.spec.informational else failure

    def _below_floor(self, role: Role) -> Failure | None:
        floor, metric = self.suite.spec.floor, deciding_metric(self.suite)
        score = self._overall(role).get(metric.name) if metric else None
        if floor is None or score is None or score >= floor:
            return None
        line = f"{self.suite.name} scores {score:.2%}, below the floor of {floor:.2%}"
        return Failure(kind="below_floor", diagnosis=Diagnosis(cause="unknown", line=line))

    def _replayed(self) -> Trial | None:
        suite = self.suite
        if (metric := deciding_metric(suite)) is None or self._refusal:
            return None
        spare = suite.spare_questions
        trial = Trial(
            suite.name, metric, self._rule, questions=suite.questions, spare=spare, turns=self._turns
        )
        for done in self._passes:
            _record(trial, suite, done)
        return trial

    def _count(self, done: Pass) -> None:
        _record(self._trial, self.suite, done)


def _primary(suite: Suite) -> Metric | None:
    return next((metric for metric in suite.metrics if metric.primary), None)


def _fallen(delta: Delta) -> str | None:
    if delta.primary or delta.unit != "fraction" or delta.losses[0] <= (delta.margin or 0):
        return None
    return (
        f"On {delta.suite}, {delta.metric} went from {delta.before:.1%} to {delta.after:.1%}, which the "
        "deciding metric forgives. Making that the suite's `metric` would decide it."
    )


def _record(trial: Trial | None, suite: Suite, done: Pass) -> None:
    if trial and done.whole and done.role != "reference" and (metric := _primary(suite)):
        trial.record(done.role, done.ask, done.scores(metric))


def _means(passes: Sequence[dict[str, float]]) -> dict[str, float]:
    scores = defaultdict(list)
    for done in passes:
        for question, score in done.items():
            scores[question].append(score)
    return {question: statistics.fmean(values) for question, values in scores.items()}
