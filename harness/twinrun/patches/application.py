"""Apply a patch to files in memory: all of it, or none."""

import json
import sys
import warnings
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import takewhile

from twinrun.patches.changes import FileChange
from twinrun.patches.patch import Patch
from twinrun.patches.steps import MOST_PROBLEMS, Findings, Texts

Files = Mapping[str, bytes | None]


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
    patches: Sequence[tuple[Patch, "Application"]] = ()
    """Each patch of the stack, as it fares on top of those before it."""


def apply_patch(patch: Patch, files: Files) -> Application:
    """`files` has each of the patch's paths, with None for a file that is absent.

    A patch of a stack that is already there is passed over. One that drifts stops the whole.
    """
    parts, before = patch.patches, {path: _decode(files[path]) for path in patch.paths}
    after, own = dict(before), []
    for at, part in enumerate(parts):
        own.append(_apply_one(part, parts[at + 1 :], after, files))
    if len(parts) > 1 and any(each.status is not Status.APPLIES for each in own):
        # An early patch may fit again where a later one has undone it.
        undone = dict(before)
        found = list(takewhile(bool, (_take_back(part, undone) for part in reversed(parts))))
        if len(found) == len(parts):
            own, after = [each for each in reversed(found) if each], before
    changes = _changes(patch.paths, before, after, files)
    for change in changes:
        _check_syntax(change, own)
    return _summed(list(zip(parts, own, strict=True)), changes)


def _apply_one(patch: Patch, later: Sequence[Patch], texts: Texts, files: Files) -> Application:
    """Changes `texts` only if it applies."""
    after, findings = {path: texts[path] for path in patch.paths}, Findings(skipped=list(patch.skipped))
    for step in patch.steps:
        if not findings.full:
            step.apply(after, findings)
    if not (findings.problems or findings.present):
        changes = _changes(patch.paths, texts, after, files)
        texts.update(after)
        return Application(Status.APPLIES, changes, findings.skipped, [])
    if there := _take_back(patch, dict(texts)):
        return there
    # A later patch that is there too may have rewritten what this one added.
    undone = dict(texts)
    over = [_take_back(other, undone) for other in reversed(later) if set(other.paths) & set(after)]
    return (_take_back(patch, undone) if any(over) else None) or _drifted(findings)


def _take_back(patch: Patch, texts: Texts) -> Application | None:
    """None, with `texts` as they were, unless they have the patch in them."""
    undone, findings = dict(texts), Findings(skipped=list(patch.skipped))
    if not all(step.take_back(undone, findings) for step in reversed(patch.steps)):
        return None
    texts.update(undone)
    return Application(Status.ALREADY_APPLIED, [], findings.skipped, [])


def _drifted(findings: Findings) -> Application:
    if findings.full:
        findings.problems.append(f"twinrun stops after {MOST_PROBLEMS} problems, so there may be more.")
    if findings.present:
        lacking = f"The files lack {', '.join(findings.made)}. " if findings.made else ""
        findings.problems.append(
            f"Only part of the patch is there already: {', '.join(findings.present)}. {lacking}"
            "Use a base without it, or take that part out of the patch."
        )
    return Application(Status.DRIFTED, [], findings.skipped, findings.problems)


def _summed(patches: list[tuple[Patch, Application]], changes: list[FileChange]) -> Application:
    skipped, problems, lost = [], [], dict[str, str]()
    for part, own in patches:
        label = f"{part.name}: " * (len(patches) > 1)
        skipped += [label + sentence for sentence in own.skipped]
        problems += [label + problem for problem in own.problems]
        if label and own.status is Status.ALREADY_APPLIED:
            skipped.append(f"{label}It is already applied, so the rest goes on without it.")
        if own.status is Status.DRIFTED:
            if needed := next((lost[path] for path in part.paths if path in lost), None):
                problems.append(f"{label}It may only need {needed}, which drifted before it.")
            lost |= dict.fromkeys(part.paths, part.name)
    if not problems and changes:
        return Application(Status.APPLIES, changes, skipped, [], patches)
    if not problems and any(own.status is Status.ALREADY_APPLIED for _, own in patches):
        return Application(Status.ALREADY_APPLIED, [], skipped, [], patches)
    problems = problems or ["The patch changes nothing in the installed package."]
    return Application(Status.DRIFTED, [], skipped, problems, patches)


def _changes(paths: Sequence[str], before: Texts, after: Texts, files: Files) -> list[FileChange]:
    def encoded(path: str, text: str | None) -> bytes | None:
        return files[path] if text == _decode(files[path]) else _encode(text, files[path])

    changed = (path for path in paths if after[path] != before[path])
    return [FileChange(path, encoded(path, before[path]), encoded(path, after[path])) for path in changed]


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


def _check_syntax(change: FileChange, patches: list[Application]) -> None:
    """Only the end of a stack has to parse. The fault is that of the last patch to get a sound file."""
    if not (error := _syntax_error(change.path, change.after)):
        return
    steps = [(at, step) for at, own in enumerate(patches) for step in own.changes if step.path == change.path]
    if _syntax_error(change.path, change.before):
        patches[steps[0][0]].skipped.append(
            f"Skipped the syntax check of {change.path}: the unpatched file fails it here too."
        )
        return
    at = next(at for at, step in reversed(steps) if not _syntax_error(step.path, step.before))
    problems = [*patches[at].problems, f"{change.path}: the patched file {error}."]
    patches[at] = replace(patches[at], status=Status.DRIFTED, problems=problems)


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
