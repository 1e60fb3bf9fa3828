"""Make one anchored edit in one file, or see that it has been made."""

import difflib
from dataclasses import dataclass
from typing import Literal

from twinrun.patches.code import Code, Span, file_code
from twinrun.patches.nearest import nearest_match
from twinrun.patches.steps import Miss


@dataclass(frozen=True)
class Change:
    path: str
    python: bool
    scope: str | None
    find: str | None
    through: str | None
    fingerprint: str | None
    text: str
    """Empty for a deletion."""
    side: Literal["before", "after"] | None
    """Where the text is inserted. None when it takes the place of what is found."""

    @property
    def place(self) -> str:
        return f"{self.path}, in {self.scope}" if self.scope else self.path


def edited(change: Change, text: str | None) -> str | None:
    """The file with the change, or None if it has it already. Raises Miss otherwise."""
    if text is None:
        raise Miss("there is no such file.")
    code = file_code(text, python=change.python)
    # With no `find` the definition itself is the anchor, and what holds it is the scope.
    name = change.scope if change.find else (change.scope or "").rpartition(".")[0]
    scope = code.definition(name)
    if scope is None:
        raise _no_definition(code, name or "")
    if change.side:
        return _insert(change, code, scope)
    if change.find and not change.through:
        return _replace_quoted(change, change.find, code, scope)
    return _replace_unquoted(change, code, scope)


def _insert(change: Change, code: Code, scope: Span) -> str | None:
    copies = [span for span in code.occurrences(change.text, scope) if code.is_whole_lines(span)]
    if change.find:
        found = code.occurrences(change.find, scope)
        found = [span for span in found if not any(copy.holds(span) for copy in copies)] or found
        anchor = code.statements(_only(found, change.find, code, scope))
    else:
        anchor = _definition(change, code)
    margin = code.margin(anchor)
    before = change.side == "before"
    for copy in copies:
        on_its_side = copy.end <= anchor.start if before else copy.start >= anchor.end
        if on_its_side and code.margin(copy) == margin:
            return None
    lines = margin + Code(change.text, python=code.python).indented(margin) + "\n"
    gap = "" if change.find else "\n" if margin else "\n\n"
    if before:
        at = _above_comments(code, code.line_start(anchor))
        return code.text[:at] + lines + gap + code.text[at:]
    at = code.line_end(anchor)
    return code.text[:at].removesuffix("\n") + "\n" + gap + lines + code.text[at:]


def _replace_quoted(change: Change, find: str, code: Code, scope: Span) -> str | None:
    found = code.occurrences(find, scope)
    copies = code.occurrences(change.text, scope)
    found = [span for span in found if not any(copy.holds(span) for copy in copies)]
    if not found and (len(copies) == 1 or not change.text):
        return None
    span = _only(found, find, code, scope)
    takes_a_comma = find.endswith(",") or change.text.endswith(",")
    return _renamed(code, span, find, change.text) or _replaced(code, span, change.text, takes_a_comma)


def _renamed(code: Code, span: Span, find: str, text: str) -> str | None:
    """An edit of one line that changes only names keeps the file's own layout."""
    old, new = (Code(fragment, python=code.python).words for fragment in (find, text))
    if "\n" in text or len(old) != len(new):
        return None
    result = code.text
    for index in reversed([index for index in range(len(old)) if old[index] != new[index]]):
        if not (old[index].isidentifier() and new[index].isidentifier()):
            return None
        token = code.tokens[span.start + index]
        result = result[: token.start] + new[index] + result[token.end :]
    return result


def _replace_unquoted(change: Change, code: Code, scope: Span) -> str | None:
    copies = [span for span in code.occurrences(change.text, scope) if code.is_whole_lines(span)]
    try:
        span = _range(change.find, change.through, code, scope) if change.find else _definition(change, code)
    except _Absent:
        if len(copies) == 1 or not change.text:
            return None
        raise
    except Miss:
        if len(copies) == 1 and change.find:
            return None
        raise
    fingerprint = code.fingerprint(span)
    is_old = fingerprint == change.fingerprint
    if len(copies) == 1 and (copies[0].holds(span) or (change.find and not is_old)):
        return None
    if is_old:
        return _replaced(code, span, change.text, takes_a_comma=False)
    lines = f"lines {code.line_number(span)} to {code.line_number(Span(span.end - 1, span.end))}"
    advice = f"If {lines} are what it should remove, give it `fingerprint: {fingerprint}`."
    if change.fingerprint is None:
        raise Miss(f"the edit removes code that it does not quote. {advice}")
    raise Miss(f"the code that the edit removes has changed since it was written. {advice}")


def _replaced(code: Code, span: Span, text: str, takes_a_comma: bool) -> str:
    start, end = code.tokens[span.start].start, code.tokens[span.end - 1].end
    if takes_a_comma and code.text[end:].lstrip(" ").startswith(","):
        end = code.text.index(",", end) + 1
    whole = code.is_whole_lines(span)
    if whole and code.python and span.end < len(code.tokens):
        new = Code(text, python=True).words
        opens_block = code.words[span.end - 1] == ":" or new[-1:] == [":"]
        indent, last = code.tokens[span.start].indent, code.tokens[span.end - 1].indent
        # What is left of the block would silently join whatever comes to stand above it.
        if code.tokens[span.end].indent > indent and not (text and (opens_block or last > indent)):
            raise Miss(f"the block at line {code.line_number(span)} goes on after the quoted code.")
    if whole and not text:
        # At the left edge, the comment above may be the file's licence.
        start = _above_comments(code, code.line_start(span)) if code.margin(span) else code.line_start(span)
        return code.text[:start] + code.text[code.line_end(span) :]
    return code.text[:start] + Code(text, python=code.python).indented(code.margin(span)) + code.text[end:]


class _Absent(Miss):
    """There is no trace of the anchor, as after a deletion."""


def _range(find: str, through: str | None, code: Code, scope: Span) -> Span:
    first = _only(code.occurrences(find, scope), find, code, scope)
    rest = Span(first.start, scope.end)
    ends = code.occurrences(through or find, rest)
    if not ends:
        absent = _not_found(through or find, code, rest)
        raise Miss(str(absent), absent.hint)
    return code.statements(Span(first.start, _only(ends, through or find, code, rest).end))


def _definition(change: Change, code: Code) -> Span:
    span = code.definition(change.scope)
    if span is None:
        raise _no_definition(code, change.scope or "")
    return span


def _only(found: list[Span], anchor: str, code: Code, scope: Span) -> Span:
    if not found:
        raise _not_found(anchor, code, scope)
    if len(found) > 1:
        raise Miss(
            f"{_quoted(anchor)} occurs {len(found)} times, at lines {code.line_numbers(found)}. "
            "Narrow `in`, or quote more code."
        )
    return found[0]


def _not_found(anchor: str, code: Code, scope: Span) -> _Absent:
    if scope.start == scope.end:
        return _Absent(f"{_quoted(anchor)} is not there. The file is empty.")
    return _Absent(f"{_quoted(anchor)} is not there.", lambda: _nearest_lines(anchor, code, scope))


def _nearest_lines(anchor: str, code: Code, scope: Span) -> str:
    lines = code.text[code.line_start(scope) : code.line_end(scope)].removesuffix("\n").split("\n")
    return nearest_match(anchor.split("\n"), lines, code.line_number(scope) - 1)


def _no_definition(code: Code, name: str) -> _Absent:
    return _Absent(f"there is no class or function {name}.", lambda: _nearest_name(code, name))


def _nearest_name(code: Code, name: str) -> str:
    defined = {
        code.words[at]: Span(at, at + 1)
        for at in range(1, len(code.words))
        if code.words[at - 1] in ("class", "def")
    }
    lost = next((part for part in name.split(".") if part not in defined), name.rpartition(".")[2])
    close = difflib.get_close_matches(lost, defined, n=1)
    return (
        f"The nearest match is `{close[0]}` at line {code.line_number(defined[close[0]])}." if close else ""
    )


def _above_comments(code: Code, at: int) -> int:
    """A comment stays with the statement below it."""
    code_ends = max((token.end for token in code.tokens if token.end <= at), default=0)
    while code.python and at:
        above = code.text.rfind("\n", 0, at - 1) + 1
        if above <= code_ends or not code.text[above:at].lstrip().startswith("#"):
            break
        at = above
    return at


def _quoted(anchor: str) -> str:
    line = " ".join(anchor.split())
    return f"`{line}`" if len(line) <= 100 else f"`{line[:97]}...`"
