"""Whether an arm ran the files that it should have, and how much of the patch it exercised."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from twinrun.errors import ProofFailed
from twinrun.patches import ChangedCode, FileChange, changed_code
from twinrun.records.results import ChangedFunction, PatchedFile
from twinrun.runtimes.base import Build, Event

_NAMES_SHOWN = 10


@dataclass(frozen=True)
class Exercise:
    exercised: bool | None
    """None when no changed code is known to have run, though some may have."""
    note: str | None = None
    imported: bool = True
    """Whether the patch can have made any difference."""
    not_run: Sequence[str] = ()
    """The changed functions, and the files without any, that are not known to have run."""


def watch_list(changes: Sequence[FileChange], *, patched: bool = False) -> dict[str, list[str]]:
    """The changed functions of each file. In the patched arm their changed lines follow, as `name:line`."""
    return {
        change.path: [
            *code.functions,
            *(mark for name in code.lines for mark in _marks(code, name) if patched),
        ]
        for change in changes
        for code in [changed_code(change)]
    }


def check_files(build: Build, changes: Sequence[FileChange], events: Sequence[Event]) -> None:
    """Raise unless the files on the arm's disk, and those that it imported, are the build's."""
    if not changes:
        return
    read_back = _read_back(events)
    if read_back is None:
        raise ProofFailed(f"The patched files could not be read back from {build.name}.")
    imported = [(event["used"], event["sha256"]) for event in events if "sha256" in event]
    for path, found in [*read_back.items(), *imported]:
        content = build.files[path]
        expected = None if content is None else hashlib.sha256(content).hexdigest()
        if found != expected:
            raise ProofFailed(
                f"{build.name} runs another {path} than it should: its hash is {found or 'absent'}, "
                f"not {expected or 'absent'}. Look for a PYTHONPATH that leads to a second copy, "
                "or remove the image and let twinrun build it again."
            )


def patched_files(changes: Sequence[FileChange], events: Sequence[Event]) -> list[PatchedFile]:
    read_back = _read_back(events)
    if read_back is None:
        return []
    used = {event["used"] for event in events if "used" in event}
    return [
        PatchedFile(
            path=change.path,
            sha256_before=change.sha256_before,
            sha256_after=change.sha256_after,
            sha256=read_back[change.path],
            imported=change.path in used,
            functions=list(_functions(change, events, patched=read_back[change.path] == change.sha256_after)),
        )
        for change in changes
    ]


def unwatched_files(changes: Sequence[FileChange]) -> list[PatchedFile]:
    """As a stock image holds them, for an arm that was not started."""
    return [
        PatchedFile(
            path=change.path,
            sha256_before=change.sha256_before,
            sha256_after=change.sha256_after,
            sha256=change.sha256_before,
            imported=None,
            functions=[ChangedFunction(name=name) for name in changed_code(change).functions],
        )
        for change in changes
    ]


def exercise(
    before: Sequence[PatchedFile], after: Sequence[PatchedFile], changes: Sequence[FileChange] = ()
) -> Exercise:
    """A changed function that never ran outweighs a changed import beside it, which runs regardless."""
    used = {file.path for file in after if file.imported}
    used.update(file.path for file in before if file.imported and file.sha256_after is None)
    functions = [function for file in after for function in file.functions]
    idle, unknown = ([f.name for f in functions if f.ran is state] for state in (False, None))
    idle += [file.path for file in after if file.path not in used and not file.functions]
    in_part = [
        f"{f.name} (line {', '.join(map(str, f.lines_not_run))})"
        for f in functions
        if f.ran and f.lines_not_run
    ]
    said = {
        "These changes never ran: {}.": idle,
        "These are not known to have run, since only vLLM's warm-up reached them or their compiler cannot be "
        "watched: {}.": unknown,
        "Some changed branches never ran: {}.": in_part,
    }
    note = " ".join(sentence.format(_listed(names)) for sentence, names in said.items() if names) or None
    not_run = [*idle, *unknown]
    if not used:
        return Exercise(False, f"No patched file was imported. {note}", imported=False, not_run=not_run)
    if not functions or any(function.ran for function in functions):
        return Exercise(True, note, not_run=not_run)
    inert = (
        changes and not unknown and not any(c.path in used and changed_code(c).module_level for c in changes)
    )
    return Exercise(None if unknown else False, note, imported=not inert, not_run=not_run)


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _read_back(events: Sequence[Event]) -> dict[str, str | None] | None:
    return next((event["read_back"] for event in events if "read_back" in event), None)


def _marks(code: ChangedCode, name: str) -> dict[str, int]:
    return {f"{name}:{line}": line for line in code.lines[name]}


def _functions(change: FileChange, events: Sequence[Event], *, patched: bool) -> Iterator[ChangedFunction]:
    code, path = changed_code(change), change.path
    seen = {event["name"] for event in events if event.get("entered") == path}
    unsure = {event["name"] for event in events if event.get("rehearsed") == path}
    blind = {name for event in events if event.get("watching") == path for name in event.get("blind", ())}

    def reached(name: str, marks: Collection[str]) -> bool | None:
        return (
            True
            if seen.intersection(marks)
            else None
            if name in blind or unsure.intersection(marks)
            else False
        )

    for name in code.functions:
        marks = _marks(code, name) if patched else {}
        yield ChangedFunction(
            name=name,
            entered=reached(name, [name]),
            ran=reached(name, marks) if patched else None,
            lines_not_run=[line for mark, line in marks.items() if mark not in seen],
        )
