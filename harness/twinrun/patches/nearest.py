"""Show the lines that come closest to those that a change looked for."""

import re
from collections import Counter
from collections.abc import Sequence

_SHOWN_LINES = 12
_SHOWN_COLUMNS = 160


def nearest_match(wanted: Sequence[str], lines: Sequence[str], offset: int) -> str:
    """`offset` is the number of lines in the file before `lines`. A `!` marks those that differ."""
    sought = Counter(word for line in wanted for word in _words(line))
    words = [_words(line) for line in lines]
    size = max(1, min(len(wanted), len(lines)))
    window: Counter[str] = Counter()
    shared = 0
    best, best_start = 0.0, 0
    total = sought.total()
    for end, entering in enumerate(words):
        for word in entering:
            window[word] += 1
            shared += window[word] <= sought[word]
        total += len(entering)
        for word in words[end - size] if end >= size else ():
            shared -= window[word] <= sought[word]
            window[word] -= 1
            total -= 1
        if end >= size - 1 and shared and shared / total > best:
            best, best_start = shared / total, end - size + 1
    if not best:
        return "Nothing there resembles it."
    known = {line.strip() for line in wanted}
    rows = [(n, lines[n], lines[n].strip() in known) for n in range(best_start, best_start + size)]
    first_difference = next((index for index, row in enumerate(rows) if not row[2]), 0)
    skip = max(0, min(first_difference - 2, size - _SHOWN_LINES))
    shown = [
        f"{offset + number + 1:>6} {' ' if same else '!'} {_printable(line)}".rstrip()
        for number, line, same in rows[skip : skip + _SHOWN_LINES]
    ]
    return "\n".join([f"The nearest match is at line {offset + best_start + 1}:", *shown])


def _words(line: str) -> list[str]:
    return re.findall(r"\w+", line)


def _printable(line: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in line.rstrip().expandtabs(4)[:_SHOWN_COLUMNS])
