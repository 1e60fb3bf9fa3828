"""Pieces of Markdown in which whatever a model, a log or a user wrote stays text."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from twinrun.files.text import printable

# GitHub refuses a comment of more than 65,536 characters.
MAX_COMMENT = 60_000
_MAX_PASSAGE = 4000
_MAX_TEXT = 600
_MAX_ROWS = 40
_PUNCTUATION = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
# GitHub would notify a person, link an issue, draw an emoji or make a link, even if they are escaped.
_LIVE_WORD = re.compile(r"(\S*(?:@|[#!]\d|://|www\.|:\w+:|GH-\d)\S*)", re.IGNORECASE)


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    shown = [[prose(cut(cell), in_table=True) for cell in row] for row in rows[:_MAX_ROWS]]
    if len(rows) > _MAX_ROWS:
        shown.append([f"and {len(rows) - _MAX_ROWS} more"])
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *shown])


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {prose(line)}" for line in lines)


def folded(summary: str, parts: Sequence[str]) -> str:
    return "\n\n".join([f"<details><summary>{summary}</summary>", *parts, "</details>"])


def prose(text: str, *, in_table: bool = False) -> str:
    pieces = _LIVE_WORD.split(" ".join(printable(text).split()))
    for index, piece in enumerate(pieces):
        if index % 2:
            pieces[index] = code(piece).replace("|", "\\|") if in_table else code(piece)
        else:
            pieces[index] = _PUNCTUATION.sub(r"\\\g<0>", piece)
    line = "".join(pieces)
    # At the start of a line these would open a heading, a list or a rule, or be a command to a bot.
    return line if in_table else re.sub(r"^[#+=/-]|(?<=\d)[.)](?= )", r"\\\g<0>", line, count=1)


def passage(text: str) -> str:
    """A sentence, and below it the lines that it quotes, as they are."""
    first, _, rest = cut(text, _MAX_PASSAGE).strip().partition("\n")
    return join([prose(first), rest and block(rest)])


def link(words: str, url: str) -> str:
    return f"[{words}]({quote(url, safe=':/?&=%#', errors='replace')})"


def code(text: str) -> str:
    text = " ".join(printable(text).split())
    ticks = _fence(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def block(text: str, language: str = "text") -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def cut(text: str, most: int = _MAX_TEXT) -> str:
    half = most // 2
    return text if len(text) <= most else f"{text[:half]} [...] {text[-half:]}"


def join(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))
