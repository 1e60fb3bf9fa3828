"""The batches in which the arms are compared. A fault may need any of these shapes to show."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

# Kernels tile their rows by 16, 64, 128 or 256.
_ROW_COUNTS = (16, 37, 64, 128, 129, 256, 515)
_STEPS_OF_A_LATE_JOINER = 2
# Whole blocks of the cache, whichever size the arms' attention kernels take.
_CACHED = 256
_WHERE = {"long": " of a long prompt", "continued": " of a prompt whose beginning was asked before"}


@dataclass(frozen=True)
class Shape:
    name: str
    lengths: Sequence[int]
    """Of its prompts."""
    tokens: int = 1
    """To generate for each."""
    late: bool = False
    """The longest joins while the others are being decoded."""
    cached: int = 0
    """So many of its first tokens are those of the shape before it, and come from the prefix cache."""

    @property
    def steps(self) -> int:
        return self.tokens + _STEPS_OF_A_LATE_JOINER * self.late


def shapes(longest: int, room: int) -> list[Shape]:
    """Small ones first, so that what they leave of the recording's cap goes to the large ones."""
    long = max(min(longest, room) - 5, 1)
    wanted = [
        Shape("single", [1]),
        Shape("short", [5], tokens=4),
        *(Shape(f"rows{count}", [count]) for count in _ROW_COUNTS if count <= max(longest // 4, 129)),
        Shape("mixed", [3, 9, 20, 33, 45], tokens=3, late=True),
        Shape("wide", [3] * 33, tokens=2),
        Shape("long", [long], tokens=3),
        *([Shape("continued", [_CACHED + 37], cached=_CACHED)] if long >= _CACHED else []),
    ]
    return [shape for shape in wanted if max(shape.lengths) + shape.tokens <= room]


def prompts(all_shapes: Sequence[Shape], text: Sequence[int]) -> list[list[list[int]]]:
    """Each goes on in the text where the last one ended, so that many experts get a token."""
    tokens, batches = cycle(text), list[list[list[int]]]()
    for shape in all_shapes:
        known = batches[-1][0][: shape.cached] if shape.cached else []
        batches.append([[*known, *islice(tokens, length - shape.cached)] for length in shape.lengths])
    return batches


def in_words(step: str) -> str:
    """A step as the arm names it: the shape, and how many tokens are read and decoded."""
    shape, read, decoded = step.split("/")
    doing = [
        f"{verb} {n} token{'s' * (n != '1')}"
        for verb, n in (("reads", read), ("decodes", decoded))
        if n != "0"
    ]
    return f"a step that {' and '.join(doing)}{_WHERE.get(shape, '')}"
