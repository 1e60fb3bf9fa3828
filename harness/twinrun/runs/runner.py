"""Run a plan's targets, and gather what each one found."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from twinrun import redaction
from twinrun.errors import Inconclusive, PatchNotApplied
from twinrun.records.deltas import Delta
from twinrun.records.failures import BREAKDOWNS
from twinrun.records.gpus import Gpu
from twinrun.records.results import ArmResult, Arms, Role, SuiteResult, TargetResult
from twinrun.records.verdicts import Verdict
from twinrun.runs import acceptance, outcome, tries
from twinrun.runs.answers import Answers, deciding_metric
from twinrun.runs.arms import Arm
from twinrun.runs.baselines import SIDES, Baselines, Reusable, digest, sample_keys, server_key, suite_key
from twinrun.runs.cautions import warning_notes
from twinrun.runs.judgement import Findings, judge
from twinrun.runs.plan import Plan
from twinrun.runs.preparation import Prepared, Unprepared
from twinrun.runs.questioning import Questioning
from twinrun.runs.turns import Turns
from twinrun.runs.workplace import Allotment, Archive, Progress, Workplace
from twinrun.runtimes import proof
from twinrun.runtimes.base import Runtime
from twinrun.statistics import Rule
from twinrun.suites.base import Suite
from twinrun.suites.caveats import mtp_note
from twinrun.suites.checking import Checking

# A check, or a metric with a tolerance, hardly varies, so it needs little of the false-alarm budget.
_TOLERANCE_WEIGHT = 0.05


@dataclass(frozen=True)
class Chosen:
    """The allotment of a caller that shares its GPUs with nobody: those chosen in preparation."""

    prepared: Prepared
    machine = "this one"
    side_by_side = False

    def gpus(self, role: Role) -> Sequence[Gpu]:
        return self.prepared.arms[role].gpus

    def give_back(self) -> None:
        pass


@dataclass(frozen=True)
class Runner:
    plan: Plan
    targets: Sequence[Prepared | Unprepared]
    """All of the run's, since they share one false-alarm budget."""
    workplace: Workplace
    progress: Progress
    archive: Archive
    baselines: Baselines | None = None

    def arm(self, role: Role, prepared: Prepared, runtime: Runtime, allotment: Allotment) -> Arm:
        return Arm(role, prepared, runtime, allotment, self.workplace, self.progress)

    def reuses_an_arm(self, prepared: Prepared) -> bool:
        keys = {role: self._keys_to_reuse(prepared, role) for role in SIDES}
        return any(self.baselines and keys[role] and self.baselines.has(role, keys[role]) for role in SIDES)

    def _reusable(self, prepared: Prepared) -> Reusable:
        if self.baselines is None:
            return Reusable()
        keys = {role: self._keys_to_reuse(prepared, role) for role in SIDES}
        found = {role: self.baselines.find(role, keys[role]) for role in SIDES if keys[role]}
        return Reusable({role: it for role, it in found.items() if it}, self.baselines.trusted_since)

    def _keys_to_reuse(self, prepared: Prepared, role: Role) -> list[str]:
        # A failure may come and go, and only a running stock arm shows whether a deleted file was in use.
        deletes = any(change.after is None for change in prepared.changes)
        return [] if self.plan.null or prepared.plan.target.expect or deletes else sample_keys(prepared, role)

    def _rule_for(self, suite: Suite) -> Rule:
        """One false-alarm budget covers every deciding test of the run."""
        suites = [suite for target in self.targets if isinstance(target, Prepared) for suite in target.suites]
        share = _weight(suite) / sum(map(_weight, suites)) if _weight(suite) else 1
        rule, primary = self.workplace.rule, [metric for metric in suite.metrics if metric.primary]
        margin = next((metric.margin for metric in primary if metric.margin), rule.margin)
        return rule.model_copy(update={"margin": margin}).part(share).shared(len(primary))

    def run(self, prepared: Prepared, runtime: Runtime, allotment: Allotment) -> TargetResult:
        """Goes on from whatever the archive holds of this target."""
        prepared = acceptance.adapted(prepared, self.workplace.rule)
        return prepared.told_in(self._run(prepared, runtime, allotment))

    def _run(self, prepared: Prepared, runtime: Runtime, allotment: Allotment) -> TargetResult:
        target, restarts = prepared.plan.target, runtime.starts_servers
        arms = {role: self.arm(role, prepared, runtime, allotment) for role in prepared.arms}
        alike = outcome.take_the_same_requests(prepared)
        answered = [
            Questioning(it, self._rule_for(it), turns=restarts, alike=alike) for it in prepared.suites
        ]
        setting = digest(allotment.machine, self._setting(prepared))
        past, keep = (
            self.archive.recall(target.name, setting),
            partial(self.archive.keep, target.name, setting),
        )
        reusable, stopwatch = self._reusable(prepared), self.workplace.stopwatch
        try:
            Turns(
                prepared,
                arms,
                answered,
                self.progress,
                allotment,
                past,
                keep,
                restarts,
                reusable,
                stopwatch,
                self.workplace.heed,
                self.workplace.short_way,
                self.workplace.starts_early,
            ).take()
        except Inconclusive as error:
            return TargetResult(
                name=target.name,
                verdict=Verdict.ERROR,
                reason=str(error),
                evidence="none.",
                control=target.control,
                arms=_arm_results(arms),
                notes=list(prepared.notes),
            )
        allotment.give_back()
        with stopwatch("scoring"):
            findings = self._findings(prepared, arms, answered)
            verdict, reason = judge(findings)
            suites = outcome.keyed(
                prepared, findings.arms, [self._suite_result(prepared, a) for a in answered]
            )
        if prepared.probe:
            scores = {role: sample.scores for role, arm in arms.items() for sample in arm.probed}
            suites = [
                SuiteResult(name=prepared.probe.spec.name, protocol=prepared.probe.protocol, scores=scores)
            ]
        return TargetResult(
            name=target.name,
            verdict=verdict,
            reason=reason,
            evidence=outcome.evidence(prepared, runtime),
            rests_on=outcome.rests_on(verdict, findings),
            numerics=findings.bearing.numerics,
            control=target.control,
            arms=findings.arms,
            deltas=[*findings.deltas, *findings.against_reference],
            suites=suites,
            not_run=list(findings.exercise.not_run) if findings.exercise else [],
            not_asked=outcome.not_asked(prepared, answered),
            doubts=[*findings.shortfalls, *findings.doubts],
            notes=[
                *outcome.exercise_notes(findings, reason),
                *filter(None, (answers.rephrasing for answers in answered)),
                *outcome.bearing_notes(verdict, findings),
                *outcome.check_notes(answered, reason),
                *outcome.rare_damage(answered, reason),
                *filter(None, {mtp_note(arm.plan.args, prepared.suites) for arm in prepared.arms.values()}),
                *warning_notes(findings.arms, self.workplace.artifacts),
                *outcome.reuse_notes(findings.arms),
                *prepared.notes,
            ],
        )

    def _setting(self, prepared: Prepared) -> str:
        """Answers from before an interruption are used only where nothing of this has changed."""
        arms = [(role, server_key(arm)) for role, arm in prepared.arms.items()]
        suites = [(suite_key(suite), self._rule_for(suite).model_dump()) for suite in prepared.suites]
        probe = prepared.probe.protocol if prepared.probe else None
        return digest(prepared.plan.target.model_dump(mode="json"), arms, suites, probe)

    def _findings(
        self, prepared: Prepared, arms: Mapping[Role, Arm], answered: Sequence[Answers]
    ) -> Findings:
        results = _arm_results(arms)
        deltas = [delta for answers in answered for delta in answers.deltas()]
        if prepared.probe and arms["before"].probed and arms["after"].probed:
            deltas = prepared.probe.deltas(arms["before"].probed[0], arms["after"].probed[0])
        files = results.before.patched_files, results.after.patched_files
        exercisable = prepared.changes and results.after.status == "sound"
        tried = outcome.tries(answered)
        unmeasured = acceptance.doubt(deltas, self.workplace.rule)
        collapsed = results.before.failure in BREAKDOWNS
        return Findings(
            target=prepared.plan.target,
            arms=results,
            deltas=deltas,
            against_reference=list(self._against_reference(prepared, answered)),
            exercise=proof.exercise(*files, prepared.changes) if exercisable else None,
            differ_by_patch_alone=prepared.differ_by_patch_alone,
            doubts=list(
                filter(None, [*(answers.doubt() for answers in answered), tries.doubt(*tried), unmeasured])
            ),
            erring=tries.erring(*tried, same_arguments=prepared.differ_by_patch_alone),
            slowest_of_before=tried[0].slowest,
            floor_is_noise=_floor_is_noise(results, answered),
            unchecked={a.suite.name: score for a in answered if (score := a.unchecked_score()) is not None},
            shortfalls=[*outcome.shortfalls(answered), *outcome.unconfirmed(results)],
            doubts_of_after=[doubt for answers in answered if (doubt := answers.doubt_of_after())],
            bearing=outcome.bearing_of(prepared, answered, arms["after"], allowed=self.workplace.short_way),
            checks_held=outcome.checks_held(answered),
            news=[said for answers in answered for said in outcome.news(answers)],
            leans_to_harm=outcome.leans_to_harm(answered),
            collapse_is_shared=collapsed and outcome.is_shared(answered),
        )

    def _against_reference(self, prepared: Prepared, answered: Sequence[Answers]) -> Iterator[Delta]:
        reference = prepared.plan.target.reference
        for answers in answered:
            metric = deciding_metric(answers.suite)
            if reference and metric and metric.tolerance is None:
                rule = self._rule_for(answers.suite).model_copy(update={"margin": reference.max_loss})
                delta = answers.against("reference", metric, rule)
                if delta and not delta.informational:
                    note = "Before is the reference arm here, which may be better by up to the margin."
                    shown = {"suite": f"{delta.suite} (reference)", "informational": True, "note": note}
                    yield delta.model_copy(update=shown)

    def _suite_result(self, prepared: Prepared, answers: Answers) -> SuiteResult:
        stock = prepared.arms["before"]
        suite = answers.suite
        fingerprint = digest(stock.identity, _hardware(stock.gpus), suite.name, dict(suite.protocol))
        floor = None if self.plan.null else self.archive.noise_floor(fingerprint)
        return answers.result(fingerprint, floor, null=self.plan.null)


def _floor_is_noise(arms: Arms, answered: Sequence[Answers]) -> bool:
    failures = {arms.before.failure, arms.after.failure}
    return failures == {None, "below_floor"} and any(answers.floor_is_noise() for answers in answered)


def _hardware(gpus: Sequence[Gpu]) -> list[tuple[str, str]]:
    return [(gpu.name, gpu.driver) for gpu in gpus]


def _weight(suite: Suite) -> float:
    if isinstance(suite, Checking):
        return 0 if suite.spec.informational else _TOLERANCE_WEIGHT
    metric = deciding_metric(suite)
    return 0 if metric is None else 1 if metric.tolerance is None else _TOLERANCE_WEIGHT


def _arm_results(arms: Mapping[Role, Arm]) -> Arms:
    return Arms(**{role: arm.result() for role, arm in arms.items() if arm.attempts or role != "reference"})


def not_run(target: Unprepared) -> TargetResult:
    arms = {
        role: ArmResult(
            image=arm.image,
            model=arm.model,
            args=redaction.args_without_secrets(arm.args),
            env=redaction.without_secrets(arm.env),
        )
        for role, arm in target.plan.arms.items()
    }
    return TargetResult(
        name=target.plan.target.name,
        verdict=Verdict.ERROR,
        reason=str(target.error),
        patch_status=target.error.status if isinstance(target.error, PatchNotApplied) else None,
        patches=list(target.error.patches) if isinstance(target.error, PatchNotApplied) else [],
        evidence="none.",
        control=target.plan.target.control,
        arms=Arms(before=arms["before"], after=arms["after"]),
    )
