"""Source text as tokens, statements and definitions, so that layout and comments do not matter.

`ast` and `tokenize` would not do: an anchor is a fragment, and the file may be for a newer Python.
"""

import hashlib
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from twinrun.patches.search import Index
from twinrun.patches.steps import Miss

_STRING = "|".join(
    [rf"{q * 3}(?:[^\\]|\\.)*?{q * 3}" for q in "\"'"] + [rf"{q}(?:[^\\\n{q}]|\\.)*{q}" for q in "\"'"]
)
_OPERATOR = r"(?:\*\*|//|<<|>>|[-+*/%&|^@<>=!:])=|\*\*|//|<<|>>|->"
_PYTHON = re.compile(
    rf"(?P<newline>\n)|(?P<skip>#[^\n]*|\\\r?\n)|[rRbBuUfFtT]{{0,2}}(?:{_STRING})|\d+\.\w*|\w+|{_OPERATOR}|\S",
    re.DOTALL,
)
_OTHER = re.compile(r"\d+\.\w+|\w+|\S")
_PLAIN_STRING = re.compile(r"(\w*)'([^'\"]*)'")
# The indentation inside one is layout too.
_DOCSTRING = ('"""', 'r"""')
_CLAUSES = ("elif", "else", "except", "finally")


class Token(NamedTuple):
    text: str
    start: int
    end: int
    indent: int
    """Of the statement that it is in."""
    first: bool
    """Whether it begins a statement."""
    bracketed: bool


@dataclass(frozen=True)
class Span:
    """Of tokens."""

    start: int
    end: int

    def holds(self, other: "Span") -> bool:
        return self.start <= other.start and other.end <= self.end


class Code:
    def __init__(self, text: str, *, python: bool) -> None:
        self.text = text
        self.python = python
        self.tokens = _python_tokens(text) if python else _other_tokens(text)
        self.words = [token.text for token in self.tokens]
        self.whole = Span(0, len(self.tokens))
        self._children: dict[tuple[Span, bool], dict[str, list[Span]]] = {}

    @cached_property
    def _index(self) -> Index:
        return Index(self.words)

    def occurrences(self, fragment: str, within: Span) -> list[Span]:
        tokens = Code(fragment, python=self.python).tokens
        # The file's own comma is not a token where a bracket follows it.
        if len(tokens) > 1 and tokens[-1].text == ",":
            tokens = tokens[:-1]
        words = [token.text for token in tokens]
        starts = self._index.find(words, within.start, within.end)
        return [Span(at, at + len(words)) for at in starts if self._same_blocks(at, tokens)]

    def definition(self, name: str | None) -> Span | None:
        """A class or function by its dotted name, with its decorators. No name stands for the file."""
        span = self.whole
        for depth, part in enumerate(name.split(".") if name else ()):
            found = self._defined_in(span, own=depth > 0).get(part, [])
            if len(found) > 1:
                raise Miss(f"`{part}` is defined more than once, at lines {self.line_numbers(found)}.")
            if not found:
                return None
            span = found[0]
        return span

    def statements(self, span: Span) -> Span:
        """Widened to whole statements, with their blocks and `else` clauses."""
        start, end = span.start, span.end
        while not self.tokens[start].first:
            start -= 1
        indent = min(token.indent for token in self.tokens[start:end])
        while end < len(self.tokens):
            token = self.tokens[end]
            goes_on = token.indent > indent or (token.indent == indent and token.text in _CLAUSES)
            if token.first and not (self.python and goes_on):
                break
            end += 1
        return Span(start, end)

    def is_whole_lines(self, span: Span) -> bool:
        return self.tokens[span.start].first and (span.end == len(self.tokens) or self.tokens[span.end].first)

    def fingerprint(self, span: Span) -> str:
        tokens = self.tokens[span.start : span.end]
        levels = {indent: level for level, indent in enumerate(sorted({token.indent for token in tokens}))}
        words = [self.text[t.start : t.end] if t.text.startswith(_DOCSTRING) else t.text for t in tokens]
        shape = "\0".join(
            f"\n{levels[token.indent]}\0{word}" if token.first else word
            for token, word in zip(tokens, words, strict=True)
        )
        return hashlib.sha256(shape.encode(errors="surrogateescape")).hexdigest()[:12]

    def line_start(self, span: Span) -> int:
        return self.text.rfind("\n", 0, self.tokens[span.start].start) + 1

    def line_end(self, span: Span) -> int:
        return self.text.find("\n", self.tokens[span.end - 1].end) + 1 or len(self.text)

    def margin(self, span: Span) -> str:
        line = self.text[self.line_start(span) : self.tokens[span.start].start]
        return line[: len(line) - len(line.lstrip())]

    def line_number(self, span: Span) -> int:
        return self.text.count("\n", 0, self.tokens[span.start].start) + 1

    def line_numbers(self, spans: list[Span]) -> str:
        return ", ".join(str(self.line_number(span)) for span in spans[:10])

    def indented(self, margin: str) -> str:
        """Each line after the first moved right, except inside a string whose value matters."""
        strings = [token for token in self.tokens if "\n" in token.text]
        return re.sub(
            r"\n(?=[^\n])",
            lambda end: "\n" if any(s.start < end.end() < s.end for s in strings) else f"\n{margin}",
            self.text,
        )

    def _same_blocks(self, at: int, fragment: list[Token]) -> bool:
        pairs = list(zip(self.tokens[at : at + len(fragment)], fragment, strict=True))
        if not self.python:
            return True
        if any(own.first != other.first for own, other in pairs[1:] if not own.bracketed):
            return False
        levels = sorted(
            {(own.indent, other.indent) for own, other in pairs[:1] + [p for p in pairs if p[0].first]}
        )
        theirs = [other for _, other in levels]
        return len(dict(levels)) == len(levels) and theirs == sorted(set(theirs))

    def _defined_in(self, within: Span, *, own: bool) -> dict[str, list[Span]]:
        if (within, own) not in self._children:
            children: dict[str, list[Span]] = {}
            for name, span in self._definitions(within, own=own):
                children.setdefault(name, []).append(span)
            self._children[within, own] = children
        return self._children[within, own]

    def _definitions(self, within: Span, *, own: bool) -> Iterator[tuple[str, Span]]:
        """Those directly in `within`. With `own`, it is itself a definition."""
        at, decorated = within.start, None
        while at < within.end:
            if self.tokens[at].first:
                opener = at + (self.words[at] == "async")
                if self.words[opener : opener + 1] in (["def"], ["class"]) and opener + 1 < within.end:
                    if not own:
                        end = self.statements(Span(at, at + 1)).end
                        yield self.words[opener + 1], Span(at if decorated is None else decorated, end)
                        at = end - 1
                    own, decorated = False, None
                elif self.words[at] == "@" and decorated is None:
                    decorated = at
            at += 1


@lru_cache(maxsize=8)
def file_code(text: str, *, python: bool) -> Code:
    """An edit that misses leaves the file as it was, so the next edit need not read it again."""
    return Code(text, python=python)


def _python_tokens(text: str) -> list[Token]:
    tokens: list[Token] = []
    # For each open bracket: whether a lone comma in it would make a tuple.
    brackets: list[bool] = []
    first, indent, line_start = True, 0, 0
    for match in _PYTHON.finditer(text):
        if match.lastgroup == "newline":
            first, line_start = first or not brackets, match.end()
        if match.lastgroup:
            continue
        word = match[0]
        if first:
            indent = match.start() - line_start
        bracketed = bool(brackets)
        if brackets and tokens[-1].text == "," and word not in ")]}":
            brackets[-1] = False
        if word in "([{":
            follows_value = not first and _ends_a_value(tokens[-1].text)
            brackets.append(not follows_value if word == "(" else word == "[" and follows_value)
        elif word in ")]}":
            makes_tuple = brackets.pop() if brackets else False
            if tokens and tokens[-1].text == "," and not makes_tuple:
                tokens.pop()
        if word.endswith("'") and (plain := _PLAIN_STRING.fullmatch(word)):
            word = f'{plain[1]}"{plain[2]}"'
        elif first and word.startswith(_DOCSTRING):
            word = re.sub(r"\s*\n\s*", " ", word)
        tokens.append(Token(word, match.start(), match.end(), indent, first, bracketed))
        first = False
    return tokens


def _ends_a_value(word: str) -> bool:
    return word in ")]" or (word.isidentifier() and not keyword.iskeyword(word))


def _other_tokens(text: str) -> list[Token]:
    """A line counts as a statement."""
    return [
        Token(match[0], match.start(), match.end(), 0, index == 0, False)
        for line in re.finditer(r"[^\n]+", text)
        for index, match in enumerate(_OTHER.finditer(text, *line.span()))
    ]
