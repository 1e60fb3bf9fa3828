"""The words and numbers that every kind of report shares, as plain text."""

import re
from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from twinrun.files.text import printable as printable
from twinrun.records.deltas import Acceptance, Delta
from twinrun.records.numerics import NOT_ASKED
from twinrun.records.results import (
    ArmResult,
    ChangedFunction,
    PatchedFile,
    SuiteResult,
    TargetResult,
    TimeSpent,
)

DELTA_HEADINGS = (
    "Suite",
    "Metric",
    "Before",
    "After",
    "Delta",
    "Interval",
    "n",
    "Worse",
    "Better",
    "Verdict",
)
_FINE_PRINT = re.compile(r"tokens|top1_agreement|(mean|p99|max)_gap|same_answer|\w+_characters_\w+")
_GROUNDS = {
    "interval": " The pass rests on the suites' intervals.",
    "replay": " The pass rests on the replay: the suites alone did not rule out the margin.",
    "checks": " The pass rests on checks alone.",
    None: "",
}


def amount(value: float, unit: str) -> str:
    return f"{value:.2%}" if unit == "fraction" else f"{value:.4g}"


def change(value: float, unit: str) -> str:
    return f"{100 * value:+.2f} pt" if unit == "fraction" else f"{value:+.3g}"


def size(value: float, unit: str) -> str:
    return f"{100 * value:.3g} pt" if unit == "fraction" else f"{value:.2g} {unit}".removesuffix(" value")


def accepted(given: Acceptance) -> str:
    if given.min_recovery:
        return f"Each task has to recover {100 * given.min_recovery:g}% of its score."
    return f"Each task may lose {size(given.max_loss, 'fraction')}." if given.max_loss else ""


def duration(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{seconds:.0f} s" if seconds < 100 else f"{hours} h {minutes} min".removeprefix("0 h ")


def time_parts(time: TimeSpent) -> dict[str, float]:
    """Those that took half a second or more, in the order of a run."""
    phases = time.model_dump(exclude={"gpu_s"})
    return {name.removesuffix("_s"): seconds for name, seconds in phases.items() if seconds > 0.5}


def time_spent(time: TimeSpent | None) -> str:
    if time is None or not (parts := time_parts(time)):
        return ""
    listed = ", ".join(f"{name} {duration(seconds)}" for name, seconds in parts.items())
    leased = f" GPU time: {duration(time.gpu_s)}." if time.gpu_s else ""
    return f"Time: {listed}.{leased}"


def interval(delta: Delta) -> str:
    if delta.low is None or delta.high is None:
        return "none"
    return f"{change(delta.low, delta.unit).removesuffix(' pt')} to {change(delta.high, delta.unit)}"


def interval_and_level(delta: Delta) -> str:
    """Levels differ, since each metric that decides spends a share of the false-alarm budget."""
    if delta.confidence is None or delta.low is None or delta.high is None:
        return interval(delta)
    missing = float(f"{200 * (1 - delta.confidence):.2g}")
    return f"{interval(delta)} ({100 - missing:.9g}%)"


def moved(deltas: Sequence[Delta]) -> str:
    scores = ", ".join(
        f"{d.suite} {change(d.delta, d.unit)} ({interval(d)})" for d in deltas if not d.finding
    )
    checks = [delta for delta in deltas if delta.finding]
    also = f". Likewise in {', '.join(delta.metric for delta in checks[1:])}" if checks[1:] else ""
    return "; ".join(filter(None, [scores, f"{checks[0].finding}{also}" if checks else ""]))


def delta_cells(delta: Delta) -> list[str]:
    return [
        delta.suite,
        delta.metric + ("" if delta.higher_is_better else " (lower is better)"),
        amount(delta.before, delta.unit),
        amount(delta.after, delta.unit),
        change(delta.delta, delta.unit),
        interval_and_level(delta),
        str(delta.n),
        "" if delta.worse is None else str(delta.worse),
        "" if delta.better is None else str(delta.better),
        delta.verdict if delta.decides else "shown only",
    ]


def evidence(target: TargetResult) -> str:
    return f"Evidence: {target.evidence}{_GROUNDS[target.rests_on]}"


def finding(target: TargetResult) -> str:
    """What the comparison of modules found, unless the verdict's reason says it."""
    found = target.numerics
    return "" if found.finding == "not_checked" or found.reason in target.reason else found.reason


def remarks(target: TargetResult) -> list[str]:
    unchecked = target.numerics.finding == "not_checked" and target.numerics != NOT_ASKED
    why_not = [target.numerics.reason] if unchecked else []
    left_out = [f"Not asked: {', '.join(target.not_asked)}."] if target.not_asked else []
    found = [
        f"{d.suite}: {d.finding}." for d in target.deltas if d.finding and d.finding not in target.reason
    ]
    said = [d for d in target.deltas if d.verdict == "undecided" and d.note and d.note in target.reason]
    unsaid = [d.model_copy(update={"note": None}) if d in said else d for d in target.deltas]
    return [*left_out, *found, *delta_remarks(unsaid), *why_not, *suite_remarks(target), *target.notes]


def fine_print(target: TargetResult) -> list[str]:
    """The figures that no verdict needs."""
    said = {suite.name: "; ".join(_figures(suite.figures, fine=True)) for suite in target.suites}
    return [f"{name}: {figures}." for name, figures in said.items() if figures]


def delta_remarks(deltas: Sequence[Delta]) -> Iterator[str]:
    for delta in deltas:
        said = []
        if max(delta.passes_before, delta.passes_after) > 1:
            said.append(f"Passes: {delta.passes_before} before, {delta.passes_after} after.")
        if delta.missing:
            said.append(f"{delta.missing} more questions went unanswered on one arm or both.")
        if delta.note:
            said.append(delta.note)
        if said and delta.primary:
            yield f"{delta.suite}: {' '.join(said)}"


def suite_remarks(target: TargetResult) -> Iterator[str]:
    paired = {delta.suite for delta in target.deltas}
    for suite in target.suites:
        said = [*_changed_answers(suite), *_lone_scores(suite, paired), *_lengths(suite.figures)]
        said += _figures(suite.figures, fine=False)
        if suite.protocol.get("fixed_shots") and (shots := suite.protocol.get("shots")):
            said.append(f"protocol: the same {shots} shots in every prompt")
        said += [f"{count} failed requests on {role}" for role, count in suite.failed_requests.items()]
        said += [f"{count} failed tries on {role}" for role, count in suite.failed_tries.items()]
        if said:
            yield f"{suite.name}: {'; '.join(said)}."


def arm_facts(arm: ArmResult) -> dict[str, str]:
    gpus = f"{len(arm.gpus)} x {arm.gpus[0].name}, driver {arm.gpus[0].driver}" if arm.gpus else ""
    how = ", ".join(filter(None, ["reused" if arm.reused else "", f"{arm.starts} starts" * (arm.starts > 1)]))
    return {
        "Status": (arm.failure or arm.status).replace("_", " ") + (f" ({how})" if how else ""),
        "Image": arm.image,
        "Digest": short(arm.image_digest),
        "vLLM": " ".join(filter(None, [arm.vllm_version, short(arm.commit)])),
        "NVFP4 kernel": ", ".join(arm.kernels),
        "Checkpoint": " ".join(filter(None, [arm.model, short(arm.revision)])),
        "Arguments": " ".join(arm.args),
        "Environment": " ".join(f"{name}={value}" for name, value in arm.env.items()),
        "GPUs": gpus,
    }


def arm_rows(target: TargetResult) -> list[list[str]]:
    """A row a fact, a column an arm. What repeats the first arm says so, so that differences stand out."""
    facts = [arm_facts(arm) for _, arm in target.arms.by_role()]
    return [
        [name, first, *("same" if o[name] == first and name != "Status" else o[name] for o in facts[1:])]
        for name, first in facts[0].items()
        if any(arm[name] for arm in facts)
    ]


def proof_rows(target: TargetResult) -> list[list[str]]:
    """Each patched file, its hash as read back from either arm, and what of it ran after the patch."""
    before = {file.path: short(file.sha256) or "absent" for file in target.arms.before.patched_files}
    return [
        [file.path, before.get(file.path, "not read"), short(file.sha256) or "absent", _use(file)]
        for file in target.arms.after.patched_files
    ]


def short(digest: str | None) -> str:
    return (digest or "").rpartition(":")[2][:12]


def _use(file: PatchedFile) -> str:
    if file.sha256 is None:
        return "deleted"
    verb = "imported" if file.path.endswith(".py") else "opened"
    if not file.imported:
        return f"never {verb}"
    return "; ".join([verb, *(f"{function.name} {_reach(function)}" for function in file.functions)])


def _reach(function: ChangedFunction) -> str:
    if function.entered and function.lines_not_run:
        return f"entered, but not line {', '.join(map(str, function.lines_not_run))}"
    return {True: "entered", False: "never entered", None: "not known to have run"}[function.entered]


def _changed_answers(suite: SuiteResult) -> Iterator[str]:
    for word, questions in (("lost", suite.lost), ("gained", suite.gained)):
        if questions:
            anyway = len(set(questions) & set(suite.unstable))
            yield f"{len(questions)} {word}" + (f", of which {anyway} flip anyway" if anyway else "")
    if suite.flip_rate is not None and (suite.flip_rate or suite.noise_floor):
        yield f"{suite.flip_rate:.1%} of answers differ between the arms' first passes"
    if suite.noise_floor:
        yield f"{suite.noise_floor.flip_rate:.1%} did for stock against stock (run {suite.noise_floor.run})"


def _lone_scores(suite: SuiteResult, paired: set[str]) -> Iterator[str]:
    if suite.name not in paired:
        for role, scores in suite.scores.items():
            yield f"{role} has " + ", ".join(f"{metric} {value:.4g}" for metric, value in scores.items())


def _lengths(figures: dict[str, JsonValue]) -> Iterator[str]:
    for part, name in (("answer", "answers"), ("reasoning", "reasoning")):
        was, now = (figures.get(f"{part}_characters_{role}") for role in ("before", "after"))
        if isinstance(was, int) and isinstance(now, int):
            yield f"{name} of {was:,} characters " + (
                "on both arms" if was == now else f"before and {now:,} after"
            )


def _figures(figures: dict[str, JsonValue], *, fine: bool) -> Iterator[str]:
    """Series, such as the gap by position, are left to the JSON."""
    for name, value in figures.items():
        if isinstance(value, int | float) and bool(_FINE_PRINT.fullmatch(name)) == fine:
            words, unit = (f"{name[:-2]} at", " s") if name.endswith("_s") else (name, "")
            yield f"{words.replace('_', ' ')} {value:{'.4g' if value % 1 else 'g'}}{unit}"
