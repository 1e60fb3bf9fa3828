"""What a target's result says beside its verdict: its evidence, its doubts and its notes."""

from collections.abc import Iterator, Sequence

from twinrun import server_args
from twinrun.records.deltas import Delta
from twinrun.records.results import Arms, Grounds, SuiteResult
from twinrun.records.verdicts import Verdict
from twinrun.runs.answers import Answers, deciding_metric
from twinrun.runs.arms import Arm
from twinrun.runs.baselines import SIDES, sample_keys
from twinrun.runs.bearing import Bearing, bearing
from twinrun.runs.judgement import Findings, rests_on_checks, rests_on_the_replay
from twinrun.runs.preparation import Prepared
from twinrun.runs.tries import Tries
from twinrun.runtimes.base import Runtime
from twinrun.suites import offered
from twinrun.suites.base import Doubting, Reporting

# The first look at a score spends so little of alpha that its interval hides a loss which this would show.
_LEANING_P = 0.025


def evidence(prepared: Prepared, runtime: Runtime) -> str:
    if not runtime.starts_servers:
        return "two servers that already ran. twinrun cannot prove what code or checkpoint they have."
    gpus = prepared.arms["after"].gpus
    place = f"{len(gpus)} x {gpus[0].name}" if gpus else "a CPU"
    if prepared.probe:
        return f"{prepared.probe.title}, on {place}. No model was served."
    return f"serving {prepared.arms['after'].plan.model} on {place}."


def keyed(prepared: Prepared, arms: Arms, suites: list[SuiteResult]) -> list[SuiteResult]:
    """An arm is kept for reuse if it ran, never failed, and answered all that it was asked."""
    keys = {
        role: found
        for role, arm in arms.by_role()
        if role in SIDES and arm.starts and not any(attempt.failure for attempt in arm.attempts)
        if not any(role in suite.failed_requests | suite.failed_tries for suite in suites)
        if (found := sample_keys(prepared, role))
    }
    return [
        suite.model_copy(update={"sample_keys": {role: keys[role][at] for role in keys}})
        for at, suite in enumerate(suites)
    ]


def reuse_notes(arms: Arms) -> Iterator[str]:
    for role, arm in arms.by_role():
        if origin := next((attempt.reused for attempt in arm.attempts if attempt.reused), None):
            stored = f"the answers that run {origin.run} stored, from {origin.asked_at:%Y-%m-%d}"
            if arm.reused:
                yield f"{role.title()} reuses {stored}. `--fresh` asks them again."
            elif _lost_the_recording(arms):
                yield f"Stock's recording for {stored} is gone, so both arms were asked afresh."
            else:
                yield f"After looked worse with {stored}, so {role} was asked afresh. Only that counts."


def unconfirmed(arms: Arms) -> Iterator[str]:
    if arms.before.failure and any(attempt.superseded for attempt in arms.before.attempts):
        why = (
            "Stock's recording is gone, and stock now fails, so it could not be made again."
            if _lost_the_recording(arms)
            else "After is worse than stock's stored answers, but stock now fails, so that is not confirmed."
        )
        yield f"{why} A run with `--fresh` would decide it."


def _lost_the_recording(arms: Arms) -> bool:
    """Nothing else supersedes an after that was started and is sound."""
    dropped = [attempt for attempt in arms.after.attempts if attempt.superseded]
    return bool(dropped) and not (dropped[-1].failure or any(attempt.reused for attempt in dropped))


def shortfalls(inquiries: Sequence[Answers]) -> Iterator[str]:
    for answers in inquiries:
        suite, before, after = answers.suite, answers.samples("before"), answers.samples("after")
        if deciding_metric(suite) and isinstance(suite, Doubting) and (doubt := suite.doubt(before, after)):
            yield doubt


def bearing_of(prepared: Prepared, answered: Sequence[Answers], after: Arm, *, allowed: bool) -> Bearing:
    found = next(filter(None, (answers.dissection() for answers in answered)), None)
    return bearing(prepared, found, after.patched_files, allowed=allowed) if found else Bearing()


def rests_on(verdict: Verdict, findings: Findings) -> Grounds | None:
    if verdict not in (Verdict.NO_HARM, Verdict.IMPROVED) or findings.target.probe:
        return None
    return (
        "replay" if rests_on_the_replay(findings) else "checks" if rests_on_checks(findings) else "interval"
    )


def take_the_same_requests(prepared: Prepared) -> bool:
    plans = [prepared.arms[role].plan for role in SIDES]
    before, after = ((plan.model, server_args.without_kernels(plan.args, plan.env)) for plan in plans)
    return before == after


def not_asked(prepared: Prepared, answered: Sequence[Answers]) -> list[str]:
    if prepared.probe:
        return []
    after = prepared.arms["after"]
    kinds = offered.offered(after.plan.args, after.checkpoint.config if after.checkpoint else None)
    checked = {kind: left for answers in answered for kind, left in answers.checked().left_out.items()}
    return offered.not_asked(kinds, [answers.suite.spec for answers in answered], checked)


def checks_held(answered: Sequence[Answers]) -> list[str]:
    """None count where a suite was meant to measure accuracy."""
    if any(deciding_metric(answers.suite) for answers in answered):
        return []
    deciding = (answers for answers in answered if not answers.suite.spec.informational)
    return [check for answers in deciding for check in answers.checked().held]


def check_notes(answered: Sequence[Answers], reason: str) -> Iterator[str]:
    for answers in answered:
        found = answers.checked()
        if found.held and (held := ", ".join(found.held)) not in reason:
            yield f"{answers.suite.name}: these checks hold: {held}."
        yield from found.notes


def news(answers: Answers) -> Sequence[str]:
    suite, before, after = answers.suite, answers.samples("before"), answers.samples("after")
    return suite.news(before, after) if isinstance(suite, Reporting) and before and after else []


def bearing_notes(verdict: Verdict, findings: Findings) -> list[str]:
    why = findings.bearing.why_long
    return (
        [f"The replay alone cannot clear this change: {why}."] if why and verdict is Verdict.UNDECIDED else []
    )


def leans_to_harm(answered: Sequence[Answers]) -> bool:
    """Whether the passes so far show a loss, however small, or leave a doubt."""
    deltas = (delta for answers in answered for delta in answers.deltas() if delta.decides)
    return any(map(_leans, deltas)) or any(answers.doubt() for answers in answered)


def _leans(delta: Delta) -> bool:
    lower = delta.unit == "fraction" and (delta.delta < 0) == delta.higher_is_better
    likely = lower and delta.p_value is not None and delta.p_value < _LEANING_P
    return delta.verdict is Verdict.UNDECIDED and (likely or delta.losses[0] > 0 or delta.missing > 0)


def tries(answered: Sequence[Answers]) -> tuple[Tries, Tries]:
    """Before's and after's."""
    before, after = (Tries.summed(answers.tries(role) for answers in answered) for role in SIDES)
    return before, after


def rare_damage(answered: Sequence[Answers], reason: str) -> Iterator[str]:
    for answers in answered:
        yield from (
            f"{answers.suite.name}: {d.sentence}" for d in answers.damage() if d.sentence not in reason
        )


def is_shared(inquiries: Sequence[Answers]) -> bool:
    """Whether stock's answers stop looking collapsed once they are held against the other arm's."""
    answered = [(i.suite, i.samples("before"), i.samples("after")) for i in inquiries if i.samples("before")]
    alone = [(suite, before, after) for suite, before, after in answered if suite.failure(before)]
    return bool(alone) and not any(suite.failure(before, after) for suite, before, after in alone)


def exercise_notes(findings: Findings, reason: str) -> list[str]:
    exercise = findings.exercise
    return [exercise.note] if exercise and exercise.note and exercise.note not in reason else []
