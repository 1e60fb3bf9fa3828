"""The pull-request comment. Whatever a model, a log or a user wrote appears in it as text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from twinrun.records.deltas import Delta
from twinrun.records.results import RunResult, TargetResult
from twinrun.records.samples import Sample
from twinrun.records.verdicts import Verdict
from twinrun.reports import phrases

# GitHub refuses a comment of more than 65,536 characters.
_MAX_COMMENT = 60_000
_MAX_TEXT = 600
_MAX_ROWS = 40
_PUNCTUATION = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
# GitHub would notify a person, link an issue, draw an emoji or make a link, even if they are escaped.
_LIVE_WORD = re.compile(r"(\S*(?:@|#\d|://|www\.|:\w+:|GH-\d)\S*)", re.IGNORECASE)


@dataclass(frozen=True)
class ChangedAnswer:
    target: str
    before: Sample
    after: Sample


def comparison(verdict: Verdict, deltas: Sequence[Delta], notes: Sequence[str]) -> str:
    remarks = _bullets([*phrases.delta_remarks(deltas), *notes])
    return _join([f"## twinrun: `{verdict}`", _deltas(deltas), remarks])


def comment(run: RunResult, examples: Sequence[ChangedAnswer] = ()) -> str:
    head = [f"## twinrun: `{run.verdict or run.status}`", _subject(run)]
    head += [_prose(run.problem.message)] if run.problem else []
    foot = [phrases.time_spent(run.time), "To repeat this run:", _block(run.command, "sh")]
    in_full = [part for target in run.targets for part in (*_finding(target), *_details(target, examples))]
    if len(text := _join([*head, *in_full, *foot])) <= _MAX_COMMENT:
        return text
    verdicts = _table(["Target", "Verdict"], [[target.name, target.verdict] for target in run.targets])
    return _join(
        [*head, verdicts, f"The rest is too long for a comment: see `twinrun show {run.id}`.", *foot]
    )


def _subject(run: RunResult) -> str:
    words = f"{_code(run.title)}, run `{run.id}`"
    if run.patch:
        words += f", patch `{phrases.short(run.patch.sha256)}`"
        words += f" at commit {_code(phrases.short(run.patch.head))}" if run.patch.head else ""
    if run.accepts_a_loss:
        return f"{words}. {phrases.accepted(run)} False-alarm budget {100 * run.alpha:g}%."
    return f"{words}. Margin {100 * run.margin:g} pt, false-alarm budget {100 * run.alpha:g}%."


def _finding(target: TargetResult) -> Iterator[str]:
    yield f"### {_code(target.name)}{' (control)' if target.control else ''}: `{target.verdict}`"
    yield _prose(target.reason)
    yield _prose(phrases.finding(target))
    yield _deltas(target.deltas)
    for role, arm in target.arms.by_role():
        if arm.diagnosis and arm.diagnosis.line:
            yield f"**{role.title()}** failed (cause: {arm.diagnosis.cause}):"
            yield _block(_cut(arm.diagnosis.line))
            yield _prose(arm.diagnosis.hint or "")
    yield _bullets([phrases.evidence(target), *phrases.remarks(target)])


def _details(target: TargetResult, examples: Sequence[ChangedAnswer]) -> Iterator[str]:
    if proof := phrases.proof_rows(target):
        yield _table(["Patched file", "SHA-256 before", "SHA-256 after", "In the patched arm"], proof)
    roles = [role.title() for role, _ in target.arms.by_role()]
    yield _folded("The arms", [_table(["", *roles], phrases.arm_rows(target))])
    if lost := [part for example in examples if example.target == target.name for part in _example(example)]:
        yield _folded("Examples of lost answers", lost)


def _example(example: ChangedAnswer) -> Iterator[str]:
    yield f"{_code(example.before.suite)}, question {_code(example.before.question)}, before and after:"
    for sample in (example.before, example.after):
        # What is wrong with a clip is not in its text.
        yield _block(_cut(str(sample.detail.get("finding") or sample.answer or "")))


def _deltas(deltas: Sequence[Delta]) -> str:
    return _table(phrases.DELTA_HEADINGS, [phrases.delta_cells(delta) for delta in deltas]) if deltas else ""


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    shown = [[_prose(_cut(cell), in_table=True) for cell in row] for row in rows[:_MAX_ROWS]]
    if len(rows) > _MAX_ROWS:
        shown.append([f"and {len(rows) - _MAX_ROWS} more"])
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *shown])


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_prose(line)}" for line in lines)


def _folded(summary: str, parts: Sequence[str]) -> str:
    return "\n\n".join([f"<details><summary>{summary}</summary>", *parts, "</details>"])


def _prose(text: str, *, in_table: bool = False) -> str:
    pieces = _LIVE_WORD.split(" ".join(phrases.printable(text).split()))
    for index, piece in enumerate(pieces):
        if index % 2:
            pieces[index] = _code(piece).replace("|", "\\|") if in_table else _code(piece)
        else:
            pieces[index] = _PUNCTUATION.sub(r"\\\g<0>", piece)
    line = "".join(pieces)
    # At the start of a line these would open a heading, a list or a rule.
    return line if in_table else re.sub(r"^[#+=-]|(?<=\d)[.)](?= )", r"\\\g<0>", line, count=1)


def _code(text: str) -> str:
    text = " ".join(phrases.printable(text).split())
    ticks = _fence(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _block(text: str, language: str = "text") -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{phrases.printable(text)}\n{fence}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _cut(text: str) -> str:
    half = _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else f"{text[:half]} [...] {text[-half:]}"


def _join(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))
