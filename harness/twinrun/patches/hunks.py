"""Place a diff's hunks in a file. Lines may have moved, but every line of a hunk must match."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from twinrun.patches.nearest import nearest_match
from twinrun.patches.search import Index
from twinrun.patches.steps import Findings, Miss, Texts

_DEFINITION = re.compile(r"\s*(class|def|async def) \w+")
# Places tried for a file's hunks. Only a long diff of a file that repeats itself comes near it.
_MOST_TRIED = 200_000


@dataclass(frozen=True)
class Hunk:
    old_start: int
    new_start: int
    """Both count from 0."""
    lines: tuple[tuple[str, str], ...]
    """Each is a mark (space, `-` or `+`) and a line with its end."""
    heading: str
    backwards: bool = False

    @cached_property
    def old(self) -> list[str]:
        return [_bare(line) for mark, line in self.lines if mark != "+"]

    @cached_property
    def new(self) -> list[str]:
        return [_bare(line) for mark, line in self.lines if mark != "-"]

    def reversed(self) -> "Hunk":
        lines = tuple(({"+": "-", "-": "+"}.get(mark, mark), line) for mark, line in self.lines)
        return Hunk(self.new_start, self.old_start, lines, self.heading, backwards=True)


class _Place(NamedTuple):
    start: int
    end: int
    done: bool
    """Whether these are the lines that the hunk leaves behind."""
    shift: int


class _File:
    def __init__(self, lines: list[str]) -> None:
        self.lines = [_bare(line) for line in lines]
        self.index = Index(self.lines)

    @cached_property
    def bodies(self) -> dict[str, set[int]]:
        """For each `class NAME` or `def NAME`, the lines at which a hunk under it can start."""
        bodies = defaultdict(set)
        open_: list[tuple[int, str]] = []
        for number, line in enumerate(self.lines):
            if definition := _DEFINITION.match(line):
                open_ = [(indent, name) for indent, name in open_ if indent < _indent(line)]
                open_.append((_indent(line), definition[0].lstrip()))
            for _, name in open_:
                bodies[name].add(number + 1)
        return bodies


@dataclass(frozen=True)
class FileDiff:
    old_path: str | None
    new_path: str | None
    hunks: tuple[Hunk, ...]
    copied: bool = False
    blobs: tuple[str, str] | None = None
    """The start of git's hash of the file, before and after."""
    moved_out: bool = False
    """The file leaves the package, so the diff does not hold its lines."""

    @property
    def paths(self) -> list[str]:
        return [path for path in (self.old_path, self.new_path) if path]

    def apply(self, texts: Texts, findings: Findings) -> None:
        if self.new_path and self.new_path != self.old_path and texts[self.new_path] is not None:
            problem = f"{self.new_path}: the patch creates this file, but it exists."
        elif self.old_path and texts[self.old_path] is None and not self._fills_an_empty_file():
            problem = f"{self.old_path}: there is no such file."
        else:
            self._rewrite(texts, findings)
            return
        if self.take_back({path: texts[path] for path in self.paths}, Findings()):
            findings.present.append(f"the change to {self.paths[-1]}")
        else:
            findings.problems.append(problem)

    def take_back(self, texts: Texts, findings: Findings) -> bool:
        if self.old_path and self.old_path != self.new_path and (texts[self.old_path] is None) == self.copied:
            return False
        text = texts[self.new_path] if self.new_path else ""
        if text is None:
            return False
        hunks = tuple(hunk.reversed() for hunk in self.hunks)
        backwards = replace(self, hunks=hunks, blobs=self.blobs and (self.blobs[1], self.blobs[0]))
        found = Findings()
        text = backwards._patched(text, found)
        if found.problems or found.present or (self.old_path is None and text):
            return False
        if self.new_path:
            texts[self.new_path] = None
        if self.old_path and not self.copied:
            texts[self.old_path] = text
        return True

    def _fills_an_empty_file(self) -> bool:
        """Some tools write a new file this way."""
        return self.blobs is None and [(h.old_start, h.old) for h in self.hunks] == [(0, [])]

    def _rewrite(self, texts: Texts, findings: Findings) -> None:
        problems = len(findings.problems)
        text = self._patched((texts[self.old_path] if self.old_path else None) or "", findings)
        if self.new_path is None and text and not self.moved_out and problems == len(findings.problems):
            findings.problems.append(f"{self.old_path}: the patch deletes this file, which has other lines.")
        if self.old_path and not self.copied:
            texts[self.old_path] = None
        if self.new_path:
            texts[self.new_path] = text

    def _patched(self, text: str, findings: Findings) -> str:
        lines = re.findall(r"[^\n]*\n|[^\n]+", text)
        file = _File(lines)
        blob = _git_hash(text)
        is_old, is_new = (blob.startswith(known) for known in self.blobs or ("-", "-"))
        result: list[str] = []
        position = shift = 0
        for number, hunk in enumerate(self.hunks, 1):
            if findings.full:
                break
            name = f"hunk {number} of {self.paths[0]}"
            try:
                place = _locate(hunk, file, position, shift, is_old or not text, is_new)
            except Miss as miss:
                told = miss.told(hinted=findings.wants_hints)
                findings.problems.append(f"{self.paths[0]}, hunk {number}: {told}")
                continue
            shift = place.shift
            if place.done:
                findings.present.append(name)
                continue
            findings.made.append(name)
            result += lines[position : place.start] + _changed(hunk, lines[place.start : place.end])
            position = place.end
        result += lines[position:]
        # A hunk made for the end of a file may land where more follows.
        return "".join([line.removesuffix("\n") + "\n" for line in result[:-1]] + result[-1:])


def _locate(hunk: Hunk, file: _File, floor: int, shift: int, is_old: bool, is_new: bool) -> _Place:
    """`shift` is how far the hunk before had moved. `is_old` and `is_new` say that the file is known."""
    lines = file.lines
    sides = ((False, hunk.old, hunk.old_start, is_old), (True, hunk.new, hunk.new_start, is_new))
    for done, wanted, start, known in sides:
        if known and floor <= start <= len(lines) and lines[start : start + len(wanted)] == wanted:
            return _Place(start, start + len(wanted), done, 0)
    if not hunk.old:
        raise Miss("it has no context lines, so its place cannot be checked. Make the diff with context.")
    if file.index.tried > _MOST_TRIED:
        raise Miss("the hunks fit in too many places. Make the diff against this file, with `git diff`.")
    places = [
        _Place(at, at + len(wanted), done, at - start)
        # A hunk that changes only spaces looks the same before and after.
        for done, wanted, start, _ in sides[: 1 if hunk.old == hunk.new else 2]
        for at in file.index.find(wanted, floor, len(lines))
    ]
    # Without context on one side, the shorter of a hunk's two forms is found inside the longer.
    longer = len(hunk.new) > len(hunk.old)
    if len(hunk.new) != len(hunk.old):
        size = max(len(hunk.new), len(hunk.old))
        starts = {place.start for place in places if place.done == longer}
        places = [
            p for p in places if p.done == longer or starts.isdisjoint(range(p.end - size, p.start + 1))
        ]
    if not places:
        raise Miss("its lines are not in the file.", lambda: nearest_match(hunk.old, lines, 0))
    in_scope = _under_heading(hunk, file, places)
    # In the patched file, an earlier hunk may have put a new heading above this one.
    patched = [place for place in places if place.done != hunk.backwards]
    unmoved = [place for place in in_scope or patched if place.shift == shift]
    chosen = unmoved or in_scope
    if not chosen:
        raise Miss(f"its lines are at line {places[0].start + 1}, but no longer in `{hunk.heading}`.")
    if len(chosen) > 1:
        numbers = ", ".join(str(place.start + 1) for place in chosen[:10])
        raise Miss(f"it fits at lines {numbers}. Make the diff against this file, or with more context.")
    if not chosen[0].done and _cuts_a_block(hunk, (lines[n] for n in range(chosen[0].end, len(lines)))):
        raise Miss(f"it appends to the file, but the block at line {chosen[0].end} now goes on.")
    return chosen[0]


def _under_heading(hunk: Hunk, file: _File, places: list[_Place]) -> list[_Place]:
    """Without the places in another class or function than the `@@` line names: those are look-alikes."""
    named = _DEFINITION.match(hunk.heading)
    if not named or not _indent(next((line for line in hunk.old if line), "")):
        return places
    inside = file.bodies.get(named[0])
    return [place for place in places if not inside or place.start in inside]


def _cuts_a_block(hunk: Hunk, following: Iterable[str]) -> bool:
    appended = re.search(r" (\++)$", "".join(mark for mark, _ in hunk.lines))
    added = [line for line in hunk.new[-len(appended[1]) :] if line] if appended else []
    return bool(added) and _indent(next((line for line in following if line), "")) > min(map(_indent, added))


def _changed(hunk: Hunk, found: list[str]) -> list[str]:
    own = iter(found)
    lines = [(mark, line if mark == "+" else next(own)) for mark, line in hunk.lines]
    return [line for mark, line in lines if mark != "-"]


def _bare(line: str) -> str:
    """Mail and editors drop the spaces at the end of a diff's lines."""
    return line.removeprefix("\ufeff").rstrip(" \t\r\n")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _git_hash(text: str) -> str:
    data = text.encode(errors="surrogateescape")
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()
