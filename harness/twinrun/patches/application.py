"""Apply a patch to files in memory: all of it, or none."""

import json
import sys
import warnings
from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from twinrun.patches.changes import FileChange
from twinrun.patches.patch import Patch
from twinrun.patches.steps import MOST_PROBLEMS, Findings, Texts


class Status(StrEnum):
    APPLIES = "applies"
    ALREADY_APPLIED = "already_applied"
    DRIFTED = "drifted"


@dataclass(frozen=True)
class Application:
    status: Status
    changes: list[FileChange]
    """Empty unless the patch applies."""
    skipped: list[str]
    problems: list[str]
    """Why it drifted. One may run over several lines, to show the nearest match."""


def apply_patch(patch: Patch, files: Mapping[str, bytes | None]) -> Application:
    """`files` has each of the patch's paths, with None for a file that is absent."""
    before = {path: _decode(files[path]) for path in patch.paths}
    after, findings = dict(before), Findings(skipped=list(patch.skipped))
    for step in patch.steps:
        if not findings.full:
            step.apply(after, findings)
    if findings.problems or findings.present:
        return _not_applied(patch, before, findings)
    changes = [
        FileChange(path, files[path], _encode(after[path], files[path]))
        for path in patch.paths
        if after[path] != before[path]
    ]
    if not changes:
        findings.problems.append("The patch changes nothing in the installed package.")
    for change in changes:
        _check_syntax(change, findings)
    if findings.problems:
        return Application(Status.DRIFTED, [], findings.skipped, findings.problems)
    return Application(Status.APPLIES, changes, findings.skipped, [])


def _not_applied(patch: Patch, before: Texts, findings: Findings) -> Application:
    # Backwards, since a later commit of a series may rewrite what an earlier one added.
    undone, again = dict(before), Findings(skipped=list(patch.skipped))
    if all(step.take_back(undone, again) for step in reversed(patch.steps)):
        return Application(Status.ALREADY_APPLIED, [], again.skipped, [])
    if findings.full:
        findings.problems.append(f"twinrun stops after {MOST_PROBLEMS} problems, so there may be more.")
    if findings.present:
        lacking = f"The files lack {', '.join(findings.made)}. " if findings.made else ""
        findings.problems.append(
            f"Only part of the patch is there already: {', '.join(findings.present)}. {lacking}"
            "Use a base without it, or take that part out of the patch."
        )
    return Application(Status.DRIFTED, [], findings.skipped, findings.problems)


def _uses_crlf(data: bytes | None) -> bool:
    return data is not None and 0 < data.count(b"\n") == data.count(b"\r\n")


def _decode(data: bytes | None) -> str | None:
    if data is None:
        return None
    data = data.replace(b"\r\n", b"\n") if _uses_crlf(data) else data
    return data.removeprefix(BOM_UTF8).decode(errors="surrogateescape")


def _encode(text: str | None, original: bytes | None) -> bytes | None:
    if text is None:
        return None
    data = text.encode(errors="surrogateescape")
    if original and original.startswith(BOM_UTF8):
        data = BOM_UTF8 + data.removeprefix(BOM_UTF8)
    return data.replace(b"\n", b"\r\n") if _uses_crlf(original) else data


def _check_syntax(change: FileChange, findings: Findings) -> None:
    error = _syntax_error(change.path, change.after)
    if error and _syntax_error(change.path, change.before):
        findings.skipped.append(
            f"Skipped the syntax check of {change.path}: the unpatched file fails it here too."
        )
    elif error:
        findings.problems.append(f"{change.path}: the patched file {error}.")


def _syntax_error(path: str, data: bytes | None) -> str | None:
    python = f"does not compile on Python {sys.version_info.major}.{sys.version_info.minor}"
    try:
        if data is not None and path.endswith(".json"):
            json.loads(data)
        elif data is not None and path.endswith((".py", ".pyi")):
            with warnings.catch_warnings(action="ignore"):
                compile(data, path, "exec", dont_inherit=True)
    except json.JSONDecodeError as error:
        return f"is not valid JSON: {error.msg} at line {error.lineno}"
    except SyntaxError as error:
        return f"{python}: {error.msg} at line {error.lineno}"
    except (ValueError, RecursionError, MemoryError) as error:
        return f"cannot be parsed: {error}"
    return None
