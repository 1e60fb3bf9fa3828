"""Reports for a terminal. All text goes through `Text`, so that none of it is read as markup."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from rich.console import Console, Group, RenderableType
from rich.text import Text

from twinrun.records.bisections import BisectionResult
from twinrun.records.deltas import Delta
from twinrun.records.results import RunResult, RunSummary, TargetResult
from twinrun.records.verdicts import Verdict
from twinrun.reports import phrases, titles
from twinrun.reports.tables import Columns

_PLAIN_COLUMNS = 160
_STYLES = {0: "bold green", 1: "bold red", 3: "bold yellow"}


def comparison(verdict: Verdict, deltas: Sequence[Delta], notes: Sequence[str]) -> RenderableType:
    return Group(
        *_deltas(deltas), *_notes([*phrases.delta_remarks(deltas), *notes]), _verdict("Verdict", verdict)
    )


def report(run: RunResult, artifacts: Path | str, *, verbose: bool = False) -> RenderableType:
    """`artifacts` is the run's folder, or its address on a server."""
    parts: list[RenderableType] = []
    for each in run.targets:
        parts += [target(each, artifacts), *_notes(phrases.fine_print(each) if verbose else []), ""]
    if run.problem:
        parts.append(_text(run.problem.message, "red"))
    if spent := phrases.time_spent(run.time):
        parts.append(_text(spent, "dim"))
    label = f"Run {run.id}, {run.title}"
    parts.append(_verdict(label, run.verdict) if run.verdict else _text(f"{label}: {run.status}", "bold"))
    return Group(*parts)


def target(result: TargetResult, artifacts: Path | str) -> RenderableType:
    return Group(*_target(result, artifacts))


def plain(report: RenderableType) -> str:
    """As a wide terminal with no colours would show it."""
    console = Console(width=_PLAIN_COLUMNS, color_system=None, force_jupyter=False, legacy_windows=False)
    with console.capture() as shown:
        console.print(report, crop=False)
    return "\n".join(line.rstrip() for line in shown.get().splitlines())


def bisection(search: BisectionResult) -> RenderableType:
    rows = [[step.image, step.outcome or "", step.run or "", step.reason or ""] for step in search.steps]
    count = len(search.candidates)
    tried = f"{count - 1} patches" if search.of == "patch" else f"{count} images"
    lines = [
        *([f"The last good one is {search.last_good}."] if search.last_good else []),
        *([f"Commits: {search.commit_range}"] if search.commit_range else []),
        *([f"Already applied: {', '.join(search.already_applied)}"] if search.already_applied else []),
        f"{tried}, {search.starts} starts.",
    ]
    found = _text(search.reason or f"It was {search.status}.", _STYLES[search.exit_code])
    return Group(Columns([search.of.title(), "Outcome", "Run", "Why"], rows), found, *map(_text, lines))


def history(runs: Sequence[RunSummary], gists: Mapping[str, titles.Gist] = {}) -> RenderableType:
    if not runs:
        return Text("No runs yet. Try `twinrun demo`.")
    rows = []
    for run in runs:
        found = ", ".join(filter(None, gists.get(run.id, ())))
        cells = (
            [run.id, f"{run.created_at.astimezone():%Y-%m-%d %H:%M}"],
            [run.verdict or run.status, run.asked_by],
            [titles.abridged(run.title), found],
        )
        rows.append(["\n".join(filter(None, lines)) for lines in cells])
    return Columns(["Run", "Verdict", "Of"], rows)


def _target(target: TargetResult, artifacts: Path | str) -> Iterator[RenderableType]:
    yield _verdict(target.name + (" (control)" if target.control else ""), target.verdict)
    yield from map(_text, filter(None, [target.reason, phrases.finding(target)]))
    if not target.arms.before.attempts:
        return
    yield from _deltas(target.deltas)
    yield Columns(["", *(role.title() for role, _ in target.arms.by_role())], phrases.arm_rows(target))
    if proof := phrases.proof_rows(target):
        yield Columns(["Patched file", "Before", "After", "In the patched arm"], proof)
    for role, arm in target.arms.by_role():
        for attempt in arm.attempts:
            if found := attempt.diagnosis:
                yield _text(f"{role}, start {attempt.number} ({found.cause}): {found.line}", "red")
                if found.hint:
                    yield _text(f"  {found.hint}")
                if attempt.log:
                    # Whole, so that it can be copied.
                    line = phrases.printable(f"  Log: {artifacts}/{attempt.log}")
                    yield Text(line, no_wrap=True, overflow="ignore")
    yield from _notes([phrases.evidence(target), *phrases.remarks(target)])


def _deltas(deltas: Sequence[Delta]) -> Iterator[RenderableType]:
    """Four columns, since ten do not fit a terminal of 80."""
    rows = []
    for delta in deltas:
        suite, metric, before, after, change, interval, n, worse, better, verdict = phrases.delta_cells(delta)
        counts = f"{worse} worse, {better} better of {n}" if worse else f"{n} questions"
        rows.append(
            [f"{suite}\n{metric}", f"{before} to {after}\n{counts}", f"{change}\n{interval}", verdict]
        )
    if rows:
        yield Columns(["Suite and metric", "Before to after", "Delta and interval", "Verdict"], rows)


def _notes(notes: Iterable[str]) -> Iterator[Text]:
    return (_text(f"- {note}", "dim") for note in notes)


def _verdict(label: str, verdict: Verdict) -> Text:
    return Text.assemble(_text(f"{label}: ", "bold"), (verdict.value, _STYLES[verdict.exit_code]))


def _text(text: str, style: str = "") -> Text:
    return Text(phrases.printable(text), style)
