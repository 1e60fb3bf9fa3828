"""Whether an arm ran the files that it should have, and how much of the patch it exercised."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from twinrun.errors import ProofFailed
from twinrun.patches import FileChange, changed_code
from twinrun.results import ChangedFunction, PatchedFile
from twinrun.runtimes.base import Build, Event


@dataclass(frozen=True)
class Exercise:
    exercised: bool | None
    """None when every changed function that may have run could not be watched."""
    note: str | None = None
    imported: bool = True


def watch_list(changes: Sequence[FileChange]) -> dict[str, list[str]]:
    return {change.path: changed_code(change).functions for change in changes}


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
            functions=[
                ChangedFunction(
                    name=name, entered=change.path in used and _entered(change.path, name, events)
                )
                for name in changed_code(change).functions
            ],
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


def exercise(before: Sequence[PatchedFile], after: Sequence[PatchedFile]) -> Exercise:
    """A changed function that never ran outweighs a changed import beside it, which runs regardless."""
    deleted = [file for file in before if file.sha256_after is None]
    used = [file for file in (*after, *deleted) if file.imported]
    if not used:
        return Exercise(False, "no patched file was imported", imported=False)
    functions = [function for file in after for function in file.functions]
    idle = ", ".join(function.name for function in functions if function.entered is False)
    if functions and all(function.entered is False for function in functions):
        return Exercise(False, f"no changed function was entered ({idle})")
    idle_files = [f.path for f in after if f.sha256_after and not f.imported and not f.functions]
    said = []
    if untested := ", ".join(filter(None, [idle, *idle_files])):
        said.append(f"This target says nothing about the changes to {untested}, which never ran.")
    if unknown := ", ".join(function.name for function in functions if function.entered is None):
        said.append(f"Whether {unknown} ran is not known: watching could have disturbed compiled code.")
    seen = not functions or any(function.entered for function in functions)
    return Exercise(seen or None, " ".join(said) or None)


def _read_back(events: Sequence[Event]) -> dict[str, str | None] | None:
    return next((event["read_back"] for event in events if "read_back" in event), None)


def _entered(path: str, name: str, events: Sequence[Event]) -> bool | None:
    watched = (event["through"].get(name) for event in events if event.get("watching") == path)
    through = next(filter(None, watched), None)
    if through is None:
        return None
    if {"entered": path, "name": through} not in events:
        return False
    return True if through == name else None
