"""Run a plan's targets, and gather what each one found."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from twinrun import proof, server_args
from twinrun.deltas import Delta
from twinrun.errors import Inconclusive, PatchNotApplied
from twinrun.gpus import Gpu
from twinrun.nodes import LOCAL, Node
from twinrun.results import ArmResult, Arms, Role, SuiteResult, TargetResult
from twinrun.runs.arms import Arm
from twinrun.runs.baselines import Baselines, Reusable, digest, sample_keys, server_key, suite_key
from twinrun.runs.inquiries import Inquiry, deciding_metric
from twinrun.runs.judgement import Findings, judge
from twinrun.runs.plan import Plan
from twinrun.runs.preparation import Prepared, Unprepared
from twinrun.runs.turns import Turns
from twinrun.runs.workplace import Allotment, Archive, Progress, Workplace
from twinrun.runtimes.base import Runtime
from twinrun.runtimes.docker import DockerRuntime
from twinrun.runtimes.endpoint import EndpointRuntime
from twinrun.runtimes.process import ProcessRuntime
from twinrun.statistics import Rule
from twinrun.suites.base import Doubting, Suite
from twinrun.verdicts import Verdict

# A metric with a tolerance hardly varies between runs, so it needs little of the false-alarm budget.
_TOLERANCE_WEIGHT = 0.05
_SIDES: tuple[Role, Role] = ("before", "after")


def open_runtime(
    plan: Plan, workplace: Workplace, progress: Progress, *, node: Node = LOCAL, owner: str = ""
) -> Runtime:
    if plan.uses_endpoints:
        return EndpointRuntime(workplace.endpoint_api_key)
    if workplace.runtime == "process":
        return ProcessRuntime(workplace.cache, progress.say)
    return DockerRuntime(workplace.run_id, workplace.cache, progress.say, node=node, owner=owner)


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
        keys = {role: self._keys_to_reuse(prepared, role) for role in _SIDES}
        return any(self.baselines and keys[role] and self.baselines.has(role, keys[role]) for role in _SIDES)

    def _reusable(self, prepared: Prepared) -> Reusable:
        if self.baselines is None:
            return Reusable()
        keys = {role: self._keys_to_reuse(prepared, role) for role in _SIDES}
        found = {role: self.baselines.find(role, keys[role]) for role in _SIDES if keys[role]}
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
        return rule.model_copy(update={"alpha": rule.alpha * share, "margin": margin}).shared(len(primary))

    def run(self, prepared: Prepared, runtime: Runtime, allotment: Allotment) -> TargetResult:
        """Goes on from whatever the archive holds of this target."""
        target, restarts = prepared.plan.target, runtime.starts_servers
        arms = {role: self.arm(role, prepared, runtime, allotment) for role in prepared.arms}
        inquiries = [Inquiry(suite, self._rule_for(suite), turns=restarts) for suite in prepared.suites]
        setting = digest(allotment.machine, self._setting(prepared))
        past, keep = (
            self.archive.recall(target.name, setting),
            partial(self.archive.keep, target.name, setting),
        )
        reusable, stopwatch = self._reusable(prepared), self.workplace.stopwatch
        try:
            Turns(
                prepared, arms, inquiries, self.progress, allotment, past, keep, restarts, reusable, stopwatch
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
            findings = self._findings(prepared, arms, inquiries)
            verdict, reason = judge(findings)
            suites = _keyed(prepared, findings.arms, [self._suite_result(prepared, i) for i in inquiries])
        if prepared.probe:
            scores = {role: sample.scores for role, arm in arms.items() for sample in arm.probed}
            suites = [SuiteResult(name="probe", protocol=prepared.probe.protocol, scores=scores)]
        return TargetResult(
            name=target.name,
            verdict=verdict,
            reason=reason,
            evidence=_evidence(prepared, runtime),
            control=target.control,
            arms=findings.arms,
            deltas=[*findings.deltas, *findings.against_reference],
            suites=suites,
            doubts=[*findings.shortfalls, *findings.doubts],
            notes=[*_exercise_notes(findings, reason), *_reuse_notes(findings.arms), *prepared.notes],
        )

    def _setting(self, prepared: Prepared) -> str:
        """Answers from before an interruption are used only where nothing of this has changed."""
        arms = [(role, server_key(arm)) for role, arm in prepared.arms.items()]
        suites = [(suite_key(suite), self._rule_for(suite).model_dump()) for suite in prepared.suites]
        probe = prepared.probe.protocol if prepared.probe else None
        return digest(prepared.plan.target.model_dump(mode="json"), arms, suites, probe)

    def _findings(
        self, prepared: Prepared, arms: Mapping[Role, Arm], inquiries: Sequence[Inquiry]
    ) -> Findings:
        results = _arm_results(arms)
        deltas = [delta for inquiry in inquiries for delta in inquiry.deltas()]
        if prepared.probe and arms["before"].probed and arms["after"].probed:
            deltas = prepared.probe.deltas(arms["before"].probed[0], arms["after"].probed[0])
        files = results.before.patched_files, results.after.patched_files
        collapsed = results.before.failure in ("collapsed", "cut_off", "decayed")
        return Findings(
            target=prepared.plan.target,
            arms=results,
            deltas=deltas,
            against_reference=list(self._against_reference(prepared, inquiries)),
            exercise=proof.exercise(*files) if prepared.changes and results.after.status == "sound" else None,
            differ_by_patch_alone=prepared.differ_by_patch_alone,
            doubts=[doubt for inquiry in inquiries if (doubt := inquiry.doubt())],
            shortfalls=[*_shortfalls(inquiries), *_unconfirmed(results)],
            collapse_is_shared=collapsed and _is_shared(inquiries),
        )

    def _against_reference(self, prepared: Prepared, inquiries: Sequence[Inquiry]) -> Iterator[Delta]:
        reference = prepared.plan.target.reference
        for inquiry in inquiries:
            metric = deciding_metric(inquiry.suite)
            if reference and metric and metric.tolerance is None:
                rule = self._rule_for(inquiry.suite).model_copy(update={"margin": reference.max_loss})
                delta = inquiry.against("reference", metric, rule)
                if delta and not delta.informational:
                    note = "Before is the reference arm here, which may be better by up to the margin."
                    shown = {"suite": f"{delta.suite} (reference)", "informational": True, "note": note}
                    yield delta.model_copy(update=shown)

    def _suite_result(self, prepared: Prepared, inquiry: Inquiry) -> SuiteResult:
        stock = prepared.arms["before"]
        suite = inquiry.suite
        fingerprint = digest(stock.identity, _hardware(stock.gpus), suite.name, dict(suite.protocol))
        floor = None if self.plan.null else self.archive.noise_floor(fingerprint)
        return inquiry.result(fingerprint, floor, null=self.plan.null)


def _evidence(prepared: Prepared, runtime: Runtime) -> str:
    if not runtime.starts_servers:
        return "two servers that already ran. twinrun cannot prove what code or checkpoint they have."
    gpus = prepared.arms["after"].gpus
    place = f"{len(gpus)} x {gpus[0].name}" if gpus else "a CPU"
    if prepared.probe:
        return f"a probe, {prepared.probe.spec.script}, on {place}. No model was served."
    return f"serving {prepared.arms['after'].plan.model} on {place}."


def _hardware(gpus: Sequence[Gpu]) -> list[tuple[str, str]]:
    return [(gpu.name, gpu.driver) for gpu in gpus]


def _keyed(prepared: Prepared, arms: Arms, suites: list[SuiteResult]) -> list[SuiteResult]:
    """An arm is kept for reuse if it ran, never failed, and answered all that it was asked."""
    keys = {
        role: found
        for role, arm in arms.by_role()
        if role in _SIDES and arm.starts and not any(attempt.failure for attempt in arm.attempts)
        if not any(role in suite.failed_requests for suite in suites)
        if (found := sample_keys(prepared, role))
    }
    return [
        suite.model_copy(update={"sample_keys": {role: keys[role][at] for role in keys}})
        for at, suite in enumerate(suites)
    ]


def _reuse_notes(arms: Arms) -> Iterator[str]:
    for role, arm in arms.by_role():
        if origin := next((attempt.reused for attempt in arm.attempts if attempt.reused), None):
            stored = f"the answers that run {origin.run} stored, from {origin.asked_at:%Y-%m-%d}"
            if arm.reused:
                yield f"{role.title()} reuses {stored}. `--fresh` asks them again."
            else:
                yield f"After looked worse with {stored}, so {role} was asked afresh. Only that counts."


def _unconfirmed(arms: Arms) -> Iterator[str]:
    if arms.before.failure and any(attempt.superseded for attempt in arms.before.attempts):
        yield (
            "After is worse than stock's stored answers, but stock now fails, so that is not confirmed. "
            "A run with `--fresh` would decide it."
        )


def _weight(suite: Suite) -> float:
    metric = deciding_metric(suite)
    return 0 if metric is None else 1 if metric.tolerance is None else _TOLERANCE_WEIGHT


def _shortfalls(inquiries: Sequence[Inquiry]) -> Iterator[str]:
    for inquiry in inquiries:
        suite, before, after = inquiry.suite, inquiry.samples("before"), inquiry.samples("after")
        if deciding_metric(suite) and isinstance(suite, Doubting) and (doubt := suite.doubt(before, after)):
            yield doubt


def _is_shared(inquiries: Sequence[Inquiry]) -> bool:
    """Whether stock's answers stop looking collapsed once they are held against the other arm's."""
    answered = [(i.suite, i.samples("before"), i.samples("after")) for i in inquiries if i.samples("before")]
    alone = [(suite, before, after) for suite, before, after in answered if suite.failure(before)]
    return bool(alone) and not any(suite.failure(before, after) for suite, before, after in alone)


def _arm_results(arms: Mapping[Role, Arm]) -> Arms:
    return Arms(**{role: arm.result() for role, arm in arms.items() if arm.attempts or role != "reference"})


def _exercise_notes(findings: Findings, reason: str) -> list[str]:
    exercise = findings.exercise
    if exercise is None or exercise.note is None or exercise.note in reason:
        return []
    return [
        exercise.note
        if exercise.exercised is not False
        else f"This target did not reach the patch: {exercise.note}."
    ]


def not_run(target: Unprepared) -> TargetResult:
    arms = {
        role: ArmResult(
            image=arm.image, model=arm.model, args=arm.args, env=server_args.without_secrets(arm.env)
        )
        for role, arm in target.plan.arms.items()
    }
    return TargetResult(
        name=target.plan.target.name,
        verdict=Verdict.ERROR,
        reason=str(target.error),
        patch_status=target.error.status if isinstance(target.error, PatchNotApplied) else None,
        evidence="none.",
        control=target.plan.target.control,
        arms=Arms(before=arms["before"], after=arms["after"]),
    )
