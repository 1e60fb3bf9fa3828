"""The pull-request comment. Whatever a model, a log or a user wrote appears in it as text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from twinrun.records.deltas import Delta
from twinrun.records.results import RunResult, TargetResult
from twinrun.records.samples import Sample
from twinrun.records.verdicts import Verdict
from twinrun.reports import phrases
from twinrun.reports.markup import (
    MAX_COMMENT,
    block,
    bullets,
    code,
    cut,
    folded,
    join,
    link,
    passage,
    prose,
    table,
)

_MAX_COMMAND = 10_000


@dataclass(frozen=True)
class ChangedAnswer:
    target: str
    before: Sample
    after: Sample


def comparison(verdict: Verdict, deltas: Sequence[Delta], notes: Sequence[str]) -> str:
    remarks = bullets([*phrases.delta_remarks(deltas), *notes])
    return join([f"## twinrun: `{verdict}`", _deltas(deltas), remarks])


def comment(run: RunResult, examples: Sequence[ChangedAnswer] = (), url: str | None = None) -> str:
    """`url` is the run's page."""
    head = [f"## twinrun: {headline(run.verdict or run.status, module_of(run))}", _subject(run, url)]
    head += [passage(run.problem.message)] if run.problem else []
    foot = [phrases.time_spent(run.time)]
    foot += ["To repeat this run:", block(run.command, "sh")] if len(run.command) <= _MAX_COMMAND else []
    in_full = [part for target in run.targets for part in (*_finding(target), *_details(target, examples))]
    if len(text := join([*head, *in_full, *foot])) <= MAX_COMMENT:
        return text
    verdicts = table(["Target", "Verdict"], [[target.name, target.verdict] for target in run.targets])
    return join([*head, verdicts, f"The rest is too long for a comment: see `twinrun show {run.id}`.", *foot])


def module_of(run: RunResult) -> str | None:
    """The first that computes something else, in a target that gave the run its verdict."""
    found = (target.numerics for target in run.targets if target.verdict == run.verdict)
    return next((each.module for each in found if each.finding == "diverged" and each.module), None)


def headline(verdict: str, module: str | None) -> str:
    return f"`{verdict}`" + (f", first differing in {code(cut(module))}" if module else "")


def _subject(run: RunResult, url: str | None) -> str:
    named = f"run `{run.id}`"
    words = f"{code(cut(run.title))}, {link(named, url) if url else named}"
    if run.patch:
        words += f", patch `{phrases.short(run.patch.sha256)}`"
        words += f" at commit {code(phrases.short(run.patch.head))}" if run.patch.head else ""
    if run.accepts_a_loss:
        return f"{words}. {phrases.accepted(run)} False-alarm budget {100 * run.alpha:g}%."
    return f"{words}. Margin {100 * run.margin:g} pt, false-alarm budget {100 * run.alpha:g}%."


def _finding(target: TargetResult) -> Iterator[str]:
    yield f"### {code(target.name)}{' (control)' if target.control else ''}: `{target.verdict}`"
    yield passage(target.reason) if target.patch_status else prose(target.reason)
    yield prose(phrases.finding(target))
    yield _deltas(target.deltas)
    for role, arm in target.arms.by_role():
        if arm.diagnosis and arm.diagnosis.line:
            yield f"**{role.title()}** failed (cause: {arm.diagnosis.cause}):"
            yield block(cut(arm.diagnosis.line))
            yield prose(arm.diagnosis.hint or "")
    yield bullets([phrases.evidence(target), *phrases.remarks(target)])


def _details(target: TargetResult, examples: Sequence[ChangedAnswer]) -> Iterator[str]:
    if proof := phrases.proof_rows(target):
        yield table(["Patched file", "SHA-256 before", "SHA-256 after", "In the patched arm"], proof)
    roles = [role.title() for role, _ in target.arms.by_role()]
    yield folded("The arms", [table(["", *roles], phrases.arm_rows(target))])
    if figures := phrases.fine_print(target):
        yield folded("More figures", [bullets(figures)])
    if lost := [part for example in examples if example.target == target.name for part in _example(example)]:
        yield folded("Examples of lost answers", lost)


def _example(example: ChangedAnswer) -> Iterator[str]:
    yield f"{code(example.before.suite)}, question {code(example.before.question)}, before and after:"
    for sample in (example.before, example.after):
        # What is wrong with a clip is not in its text.
        yield block(cut(str(sample.detail.get("finding") or sample.answer or "")))


def _deltas(deltas: Sequence[Delta]) -> str:
    return table(phrases.DELTA_HEADINGS, [phrases.delta_cells(delta) for delta in deltas]) if deltas else ""
