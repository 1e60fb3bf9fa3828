"""What a publisher pastes into a model card: each task's scores and recovery, and how they were measured."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from pydantic import JsonValue

from twinrun.records.deltas import Delta
from twinrun.records.results import RunResult, TargetResult
from twinrun.records.specs import kind_of, listed_as
from twinrun.records.verdicts import Verdict
from twinrun.reports import phrases
from twinrun.reports.markup import block, bullets, join, prose, table

Protocols = Mapping[str, Mapping[str, JsonValue]]

_HEADING = "## Accuracy"
_RANKED = 10
# The others, such as a hash or a path on the publisher's machine, tell a reader nothing.
_PROTOCOL = {
    "lm_eval": "lm-eval",
    "shots": "shots",
    "fixed_shots": "fixed shots",
    "chat": "chat template",
    "thinking": "thinking",
    "temperature": "temperature",
    "top_p": "top-p",
    "top_k": "top-k",
    "max_tokens": "token limit",
}


def of_run(run: RunResult) -> str:
    parts = [part for target in run.targets for part in _target(target, named=len(run.targets) > 1)]
    if run.problem or not run.verdict:
        parts.insert(0, prose(run.problem.message if run.problem else f"The run is {run.status}."))
    repeat = f"Measured with twinrun {run.twinrun_version}. {phrases.accepted(run)} To repeat it:"
    return join([_HEADING, *parts, prose(repeat), block(run.command, "sh")])


def of_comparison(
    verdict: Verdict,
    deltas: Sequence[Delta],
    notes: Sequence[str],
    *,
    models: Sequence[str],
    protocols: Protocols,
    accepted: str,
    command: str,
) -> str:
    primary = [delta for delta in deltas if delta.primary]
    tasks = [delta for delta in primary if delta.unit == "fraction"]
    return join(
        [
            _HEADING,
            f"twinrun's verdict is `{verdict}`.",
            _scores(tasks, models),
            _others([delta for delta in primary if delta not in tasks], models),
            bullets([*_protocols(tasks, protocols), *notes]),
            prose(f"{accepted} To repeat the comparison:"),
            block(command, "sh"),
        ]
    )


def _target(target: TargetResult, *, named: bool) -> Iterator[str]:
    models = [target.arms.before.model or "", target.arms.after.model or ""]
    suites = {suite.name: suite for suite in target.suites}
    # Added questions and a reference arm have deltas under names of their own.
    primary = [delta for delta in target.deltas if delta.primary and delta.suite in suites]
    tasks = [d for d in primary if d.unit == "fraction" and kind_of(listed_as(d.suite)).takes_other_names]
    yield f"### {prose(target.name)}" if named else ""
    yield f"twinrun's verdict is `{target.verdict}`. {prose(target.reason)}"
    yield _scores(tasks, models)
    yield _others([delta for delta in primary if delta not in tasks], models)
    protocols = _protocols(tasks, {name: suite.protocol for name, suite in suites.items()})
    left_out = [f"Not asked: {', '.join(target.not_asked)}."] if target.not_asked else []
    yield bullets([*_closeness(target), *protocols, *_serving(target), *left_out])
    if ranked := target.numerics.ranking[:_RANKED]:
        rows = [[module.name, f"{module.error:.1%}", f"{module.added:.1%}"] for module in ranked]
        yield table(["Module that adds most error", "Of its result", "Of the residual stream"], rows)


def _scores(tasks: Sequence[Delta], models: Sequence[str]) -> str:
    if not tasks:
        return "No task has a score on both checkpoints."
    rows = [
        [
            *_measured(delta),
            _recovery(_right(delta, delta.after), _right(delta, delta.before)),
            _interval(delta),
        ]
        for delta in tasks
    ]
    before = fmean(_right(delta, delta.before) for delta in tasks)
    after = fmean(_right(delta, delta.after) for delta in tasks)
    rows.append(["Average", "", f"{before:.2%}", f"{after:.2%}", _recovery(after, before), ""])
    return table([*_headings("Task", models), "Recovery", "Interval"], rows)


def _others(deltas: Sequence[Delta], models: Sequence[str]) -> str:
    rows = [[*_measured(delta), phrases.interval(delta)] for delta in deltas]
    return table([*_headings("Suite", models), "Interval of the change"], rows) if rows else ""


def _headings(first: str, models: Sequence[str]) -> list[str]:
    names = models if all(models) and len(set(models)) == 2 else ["Before", "After"]
    return [first, "Metric", *(prose(name, in_table=True) for name in names)]


def _measured(delta: Delta) -> list[str]:
    return phrases.delta_cells(delta)[:4]


def _right(delta: Delta, score: float) -> float:
    """A rate of errors counts by what it leaves right."""
    return score if delta.higher_is_better else 1 - score


def _recovery(after: float, before: float) -> str:
    return f"{after / before:.1%}" if before else "none to recover"


def _interval(delta: Delta) -> str:
    """The one that `--min-recovery` is held to."""
    before, (least, most) = _right(delta, delta.before), delta.losses
    if not before or delta.low is None:
        return ""
    return f"{max(1 - most / before, 0):.1%} to {1 - least / before:.1%}"


def _protocols(tasks: Sequence[Delta], protocols: Protocols) -> Iterator[str]:
    for delta in tasks:
        protocol = protocols.get(delta.suite, {})
        said = [f"{delta.n:,} questions"]
        for key, words in _PROTOCOL.items():
            if (value := protocol.get(key)) is not None:
                said.append(f"{words} {('on' if value else 'off') if isinstance(value, bool) else value}")
        if max(delta.passes_before, delta.passes_after) > 1:
            said.append(f"the mean of {delta.passes_before} and of {delta.passes_after} passes")
        if delta.missing:
            said.append(f"{delta.missing:,} more questions unanswered")
        level = (
            f"; each end of the interval holds with {100 * delta.confidence:.3g}% confidence"
            if delta.confidence
            else ""
        )
        shown = "" if delta.decides else " It does not enter the verdict."
        yield f"{delta.suite}: {', '.join(said)}{level}.{shown}"


def _closeness(target: TargetResult) -> Iterator[str]:
    numerics = target.numerics
    if numerics.kl is not None:
        floor = "" if numerics.kl_floor is None else f", where rounding alone gives {numerics.kl_floor:.2g}"
        yield f"KL divergence over the 20 likeliest tokens: {numerics.kl:.3g} nats a token{floor}."
    for suite in target.suites:
        if isinstance(share := suite.figures.get("top1_agreement"), int | float):
            yield f"Top-1 agreement in {suite.name}: {share:.1%} of {suite.figures.get('tokens')} tokens."


def _serving(target: TargetResult) -> Iterator[str]:
    for role, arm in target.arms.by_role():
        facts = [
            f"{name}: {fact}" for name, fact in phrases.arm_facts(arm).items() if fact and name != "Status"
        ]
        yield f"{role.title()}. {'; '.join(facts)}."
    yield f"Evidence: {target.evidence}"
