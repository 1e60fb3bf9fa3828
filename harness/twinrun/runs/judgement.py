"""A target's verdict, and whether a failed arm is started again. Both follow from the record alone."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from twinrun.diagnosis.signatures import signatures
from twinrun.records.deltas import Delta
from twinrun.records.failures import DEATHS, HUNG, STALLED, START_TIMEOUT, TOKEN_WITHHELD, Diagnosis
from twinrun.records.results import ArmResult, Arms, Attempt, Role
from twinrun.records.targets import Expect, Target
from twinrun.records.verdicts import Verdict
from twinrun.reports import phrases
from twinrun.runs.bearing import Bearing
from twinrun.runtimes.proof import Exercise

Judgement = tuple[Verdict, str]

_NUMBERS = re.compile(r"0x[0-9a-f]+|\d+")
# Lucky numbers alone can give a lenient filter this much.
SCORE_OF_NOTHING = 0.1
# Two arms that agree on less may share a fault, which comparing them cannot show.
_LOW_SCORE = 0.6


@dataclass(frozen=True)
class Findings:
    target: Target
    arms: Arms
    deltas: Sequence[Delta] = ()
    against_reference: Sequence[Delta] = ()
    exercise: Exercise | None = None
    """None when there is no patch."""
    differ_by_patch_alone: bool = False
    doubts: Sequence[str] = ()
    """From suites that could not decide, and that saw something which the others may not."""
    shortfalls: Sequence[str] = ()
    """Why a suite's samples, such as clips that are too few or too short, cannot show an arm to be sound."""
    collapse_is_shared: bool = False
    """Stock's answers count as collapsed, yet are not clearly worse than those of the other arm."""
    doubts_of_after: Sequence[str] = ()
    """Why an arm that has not failed may still be no cure for one that has."""
    floor_is_noise: bool = False
    """One arm is below a floor and the other above it, but they do not differ beyond noise."""
    unchecked: Mapping[str, float] = field(default_factory=dict)
    """After's best score on each task that has no floor."""
    erring: str | None = None
    """How after's server answers more requests with an error than before's, beyond noise."""
    slowest_of_before: float = 0.0
    """The share of the timeout that its longest request took."""
    bearing: Bearing = field(default_factory=Bearing)
    leans_to_harm: bool = False
    checks_held: Sequence[str] = ()
    """Where checks are all that was asked."""
    news: Sequence[str] = ()

    @property
    def take_the_short_way(self) -> bool:
        return self.bearing.short_way and not self.leans_to_harm


def deserves_retry(role: Role, attempts: Sequence[Attempt], expect: Expect | None) -> bool:
    last = attempts[-1]
    if last.failure is None:
        return False
    if last.disturbed:
        return True
    alike = [
        a
        for a in attempts
        if a.failure
        and not (a.superseded or a.disturbed)
        and (_cause(a) == "infrastructure") == (_cause(last) == "infrastructure")
    ]
    if len(alike) > 1:
        return False
    if _cause(last) == "infrastructure":
        return True
    # One hang may be the machine's.
    if role == "after" and hung(last):
        return True
    # The client has already retried each request.
    if last.failure == "failed_requests" or (role == "before" and _is_expected(last, expect)):
        return False
    # Stock has to fail twice for a patch to get the credit.
    if role == "before" and expect is None:
        return True
    return _cause(last) == "unknown" and last.failure in DEATHS


def teaches_nothing(arm: ArmResult, expect: Expect | None) -> bool:
    """Whether the arm failed in a way that says nothing about vLLM."""
    return _cause(arm) == "infrastructure" or (
        arm.failure == "failed_requests" and not _is_expected(arm, expect)
    )


def judge(findings: Findings) -> Judgement:
    """The first verdict that holds, in the order of the manual's table. A pass says what it leaves out."""
    verdict, reason = _judge(findings)
    if not (findings.arms.before.failure or findings.arms.after.failure):
        reason = " ".join([reason, *findings.news])
    exercise, target = findings.exercise, findings.target
    if verdict.exit_code or exercise is None or exercise.note is None:
        return verdict, reason
    if exercise.not_run and target.require_all and not target.control:
        return Verdict.UNDECIDED, f"{exercise.note} All of them are required to run. Otherwise: {reason}"
    return verdict, f"{reason} {exercise.note}"


def _judge(findings: Findings) -> Judgement:
    before, after = findings.arms.before, findings.arms.after
    if (
        not before.failure
        and after.failure in (None, "failed_requests")
        and _cause(after) != "infrastructure"
    ):
        if findings.erring:
            return Verdict.BROKE, f"Before is sound, and after fails requests: {findings.erring}"
        # Where stock needs much of the time too, a server that answers other requests may only be slower.
        slow = 2 * findings.slowest_of_before > 1 and after.diagnosis and after.diagnosis.signature == STALLED
        if hung(after) and sum(map(hung, after.attempts)) > 1 and not slow:
            return Verdict.BROKE, f"Before is sound, and after hung in both of its starts: {_line(after)}"
    if reason := _nothing_learned(findings):
        return Verdict.ERROR, reason
    if after.failure and before.failure:
        return Verdict.STILL_BROKEN, f"Both arms fail. After: {_line(after)}"
    if after.failure and any(fail_alike(attempt.diagnosis, after.diagnosis) for attempt in before.attempts):
        return Verdict.UNDECIDED, (
            f"After fails, but so did one start of before: {_line(after)} More runs would decide it."
        )
    if findings.floor_is_noise:
        role, arm = ("After", after) if after.failure else ("Before", before)
        return Verdict.UNDECIDED, (
            f"{role} alone misses the floor: {_line(arm)} But the arms do not differ beyond noise. "
            "More questions, or a floor further from both scores, would decide it."
        )
    if after.failure:
        return Verdict.BROKE, f"Before is sound, and after fails: {_line(after)}"
    if short := [d for d in findings.against_reference if all(_too_far(d))]:
        return Verdict.STILL_BROKEN, f"After serves, but far below the reference arm: {phrases.moved(short)}."
    if worse := _deciding(findings, Verdict.REGRESSED):
        numerics = findings.bearing.numerics
        where = f" {numerics.reason}" if numerics.finding == "diverged" else ""
        beyond = "the acceptable loss" if all(delta.acceptable for delta in worse) else "noise"
        return Verdict.REGRESSED, f"Worse beyond {beyond}: {phrases.moved(worse)}.{where}"
    if findings.shortfalls:
        return Verdict.UNDECIDED, _with_one_advice(findings.shortfalls)
    expect = findings.target.expect
    if expect and not _is_expected(before, expect):
        instead = f"It failed otherwise: {_line(before)}" if before.failure else "It was sound."
        return Verdict.NOT_REPRODUCED, f"Before did not fail as the target expects. {instead}"
    failures = [a for a in after.attempts if a.failure and not (a.superseded and a.failure not in DEATHS)]
    if unexplained := [a for a in failures if _cause(a) != "infrastructure"]:
        return Verdict.UNDECIDED, (
            f"After failed once for no known reason and then worked: {_line(unexplained[0])} "
            "Another run would show whether that recurs."
        )
    return _after_a_failure(findings) if before.failure else _both_sound(findings)


def _nothing_learned(findings: Findings) -> str | None:
    before, after, expect = findings.arms.before, findings.arms.after, findings.target.expect
    if teaches_nothing(before, expect):
        return f"Before could not be tested: {_line(before)}"
    if teaches_nothing(after, None):
        return f"After could not be tested: {_line(after)}"
    if after.diagnosis and after.diagnosis.signature == TOKEN_WITHHELD:
        return f"After could not be tested, since it wants the hub's token. {after.diagnosis.hint}"
    if before.diagnosis and after.diagnosis:
        same = before.diagnosis.line == after.diagnosis.line
        if before.failure == after.failure == "cut_off" or _cause(before) == _cause(after) == "config":
            return f"Both arms fail from the way they were set up: {_line(after)}"
        if _cause(after) == "config":
            return f"Before fails, and after could not be tested, from the way it was set up: {_line(after)}"
        if (
            findings.target.probe
            and same
            and before.failure == "crashed"
            and not _is_expected(before, expect)
        ):
            return f"The probe itself fails on both arms: {_line(after)}"
    for late, other in ((before, after), (after, before)):
        if late.diagnosis and late.diagnosis.signature == START_TIMEOUT and not other.failure:
            slowest = max(attempt.start_s or attempt.duration_s for attempt in other.attempts)
            if 2 * slowest > late.attempts[-1].duration_s:
                return f"One arm ran out of time to start, and the other nearly did. {late.diagnosis.hint}"
    return None


def _after_a_failure(findings: Findings) -> Judgement:
    before, target = findings.arms.before, findings.target
    failed = f"Before fails: {_line(before)}"
    if findings.collapse_is_shared:
        return Verdict.UNDECIDED, f"{failed} After is not clearly better. More questions would decide it."
    if findings.doubts_of_after:
        return Verdict.UNDECIDED, _with_one_advice([failed, *findings.doubts_of_after])
    if findings.exercise and not findings.exercise.imported and findings.differ_by_patch_alone:
        return Verdict.UNDECIDED, (
            f"{failed} After is sound, but none of the changes ran, so the patch is not what changed."
        )
    if target.probe:
        return Verdict.FIXED, f"{failed} After meets the probe's limits."
    if findings.arms.reference and findings.arms.reference.failure:
        why = _line(findings.arms.reference)
        return (
            Verdict.UNDECIDED,
            f"{failed} After serves, but the reference arm that was to judge it fails: {why}",
        )
    if unsure := [d for d in findings.against_reference if any(_too_far(d))]:
        return Verdict.UNDECIDED, (
            f"{failed} After serves, but may be too far below the reference arm: {phrases.moved(unsure)}. "
            "More questions would decide it."
        )
    if findings.against_reference:
        return Verdict.FIXED, f"{failed} After is sound, and close to the reference arm."
    if before.failure == "decayed":
        return Verdict.FIXED, f"{failed} After's speech is sound."
    if nothing := {name: score for name, score in findings.unchecked.items() if score < SCORE_OF_NOTHING}:
        return Verdict.UNDECIDED, (
            f"{failed} After serves, but scores only {_scores(nothing)}. "
            "A floor or a reference arm would decide it."
        )
    if any(spec.floor is not None and not spec.informational for spec in target.suites):
        return Verdict.FIXED, f"{failed} After is sound, and above the floor."
    if findings.unchecked:
        return Verdict.FIXED, (
            f"{failed} After loads and scores {_scores(findings.unchecked)}, "
            "which no floor or reference checked."
        )
    return Verdict.FIXED, f"{failed} After loads; accuracy not checked."


def _both_sound(findings: Findings) -> Judgement:
    exercise, numerics = findings.exercise, findings.bearing.numerics
    if findings.bearing.bars_a_pass:
        return Verdict.UNDECIDED, (
            f"{numerics.reason} {_sized(findings)} If the patch is meant to compute something else, "
            "`--accept-change` lets the suites decide."
        )
    if exercise and not exercise.exercised and not findings.target.control:
        return Verdict.UNDECIDED, (
            f"No changed code is known to have run. {exercise.note} "
            "A checkpoint or arguments that reach the changed code would decide it."
        )
    if findings.target.probe:
        return Verdict.NO_HARM, "Both arms meet the probe's limits."
    open_ = [delta for delta in _deciding(findings, Verdict.UNDECIDED) if not delta.finding]
    if open_ and not findings.take_the_short_way:
        return Verdict.UNDECIDED, _could_have_seen(open_)
    if findings.doubts:
        return Verdict.UNDECIDED, _with_one_advice(findings.doubts)
    low = {name: score for name, score in findings.unchecked.items() if score < _LOW_SCORE}
    warning = (
        f" No floor or reference checked the low score, {_scores(low)}: both arms may be damaged." * bool(low)
    )
    if rests_on_the_replay(findings):
        return Verdict.NO_HARM, f"{numerics.reason} {_sized(findings)}{warning}"
    better = _deciding(findings, Verdict.IMPROVED)
    # A mended check says nothing of an accuracy that was asked for and could not be judged.
    if better and not (rests_on_checks(findings) and findings.unchecked):
        if {delta.unit for delta in findings.deltas if delta.decides and not delta.finding} == {"nats"}:
            warning += " A fault can make texts likelier too, and no task was scored."
        return Verdict.IMPROVED, f"Better beyond noise: {phrases.moved(better)}.{warning}"
    if harmless := _deciding(findings, Verdict.NO_HARM):
        margins = ", ".join(f"{phrases.size(d.margin or 0, d.unit)} on {d.suite}" for d in harmless)
        return Verdict.NO_HARM, f"These losses are ruled out: {margins}.{warning}"
    if held := ", ".join(findings.checks_held):
        return Verdict.NO_HARM, f"These checks hold: {held}. Accuracy was not measured."
    return Verdict.UNDECIDED, (
        "Both arms serve, but no suite here can show a loss. The `logprobs` suite would decide it."
    )


def rests_on_the_replay(findings: Findings) -> bool:
    """Of a pass: whether the intervals alone would not have given it."""
    deciding = [delta.verdict for delta in findings.deltas if delta.decides]
    return findings.take_the_short_way and (not deciding or Verdict.UNDECIDED in deciding)


def rests_on_checks(findings: Findings) -> bool:
    return all(delta.finding for delta in findings.deltas if delta.decides)


def _sized(findings: Findings) -> str:
    deciding = [delta for delta in findings.deltas if delta.decides]
    bounds = [
        f"{f'more than {phrases.size(most, delta.unit)}' if most > 0 else 'any'} on {delta.suite}"
        for delta in deciding
        if math.isfinite(most := delta.losses[1])
    ]
    better = [delta for delta in deciding if delta.verdict is Verdict.IMPROVED]
    gains = f" Better beyond noise: {phrases.moved(better)}." if better else ""
    if not bounds:
        return "No suite has put a bound on the loss."
    return f"The suites rule out these losses: {', '.join(bounds)}.{gains}"


def _scores(by_suite: Mapping[str, float]) -> str:
    return ", ".join(f"{score:.0%} on {name}" for name, score in by_suite.items())


def _could_have_seen(deltas: Sequence[Delta]) -> str:
    """Of the one that is furthest from deciding. The others' advice is among the remarks."""
    delta = max(deltas, key=lambda d: d.losses[1] / d.margin if d.margin else math.inf)
    said = [f"{delta.suite} cannot rule out a loss of {phrases.size(delta.margin or 0, delta.unit)}."]
    if delta.detectable is not None:
        said.append(f"It would have caught one of about {phrases.size(delta.detectable, delta.unit)}.")
    said += filter(None, [delta.note])
    if others := dict.fromkeys(d.suite for d in deltas if d.suite != delta.suite):
        said.append(f"Also undecided: {', '.join(others)}.")
    return " ".join(said)


def _with_one_advice(doubts: Sequence[str]) -> str:
    """A sentence that several of them end in comes once, after the last."""
    ends = [doubt.rpartition(". ") for doubt in doubts]
    later = [[end for *_, end in ends[at + 1 :]] for at in range(len(ends))]
    said = (
        start + dot + ("" if end in after else end)
        for (start, dot, end), after in zip(ends, later, strict=True)
    )
    return " ".join(filter(None, map(str.strip, said)))


def _deciding(findings: Findings, verdict: Verdict) -> list[Delta]:
    return [delta for delta in findings.deltas if delta.decides and delta.verdict is verdict]


def _too_far(delta: Delta) -> list[bool]:
    """For each end of the interval, whether it is a loss beyond the margin."""
    return [loss > (delta.margin or 0) for loss in delta.losses]


def fail_alike(one: Diagnosis | None, other: Diagnosis | None) -> bool:
    if one is None or other is None or one.cause == "infrastructure":
        return False
    # A general signature knows only that it is an exception of Python's own.
    general = {signature.name for signature in signatures() if signature.role == "general"}
    if {one.signature, other.signature} - {None, *general}:
        return one.signature == other.signature
    return _NUMBERS.sub("", one.line or "") == _NUMBERS.sub("", other.line or "")


def _is_expected(failed: ArmResult | Attempt, expect: Expect | None) -> bool:
    if expect is None or failed.diagnosis is None:
        return False
    # A slow start or too little memory is not the bug that a target means by a kind of death alone.
    if expect.message is None and failed.failure in DEATHS and _cause(failed) == "config":
        return False
    return expect.failure in (None, failed.failure) and (expect.message or "") in (
        failed.diagnosis.line or ""
    )


def hung(failed: ArmResult | Attempt) -> bool:
    return failed.diagnosis is not None and failed.diagnosis.signature in (HUNG, STALLED)


def _cause(failed: ArmResult | Attempt) -> str | None:
    return failed.diagnosis.cause if failed.diagnosis else None


def _line(failed: ArmResult | Attempt) -> str:
    line = failed.diagnosis.line if failed.diagnosis else None
    return f"{(line or 'no cause is known').rstrip('.')}."
