"""Split a text into the units that error rates count, and align what was heard with what was meant."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from twinrun.suites.audio.listening.extra import require_audio_extra

# Han, kana and Thai are written without spaces.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_UNIT = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")
_CHARACTER = re.compile(f"[{_UNSPACED}]")
_LETTERS_A_DIGIT = 5

PHRASE_UNITS = 5
"""So many in a row are not misheard into the words of a text by chance."""


@dataclass(frozen=True)
class Step:
    kind: Literal["equal", "substitute", "delete", "insert"]
    meant: int
    heard: int
    """Indexes into each side. On the side that has no unit here, the index of its next one."""


def units_of(text: str) -> list[str]:
    """Words without case or punctuation. Each character of a script without spaces is a unit.

    One sound has one spelling: English numbers are in digits, and Chinese characters are simplified.
    """
    require_audio_extra()
    from text_to_num import alpha2digit

    folded = unicodedata.normalize("NFKC", text.encode(errors="replace").decode()).casefold()
    folded = re.sub("['\u2019]|(?<=\\d),(?=\\d{3}\\b)", "", folded.replace("%", " percent "))
    if _CHARACTER.search(folded):
        folded = _simplifier().convert(folded.replace("\0", " "))
    folded = alpha2digit(folded, "en", 0)
    return _UNIT.findall("".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in folded))


@cache
def _simplifier() -> Any:
    import opencc

    return opencc.OpenCC("t2s")


def unit_name(units: Sequence[str]) -> Literal["word", "character"]:
    characters = sum(bool(_CHARACTER.match(unit)) for unit in units)
    return "character" if 2 * characters > len(units) else "word"


def letters(units: Sequence[str]) -> int:
    """A measure of how long they take to say."""
    return sum(_LETTERS_A_DIGIT if letter.isdigit() else 1 for unit in units for letter in unit)


def phrases(units: Sequence[str]) -> set[tuple[str, ...]]:
    return {tuple(units[at : at + PHRASE_UNITS]) for at in range(len(units) - PHRASE_UNITS + 1)}


def align(meant: Sequence[str], heard: Sequence[str]) -> list[Step]:
    """The fewest edits that turn `meant` into `heard`: one step for each unit or pair, in order."""
    if not meant or not heard:
        missing = [Step("delete", index, 0) for index in range(len(meant))]
        return missing + [Step("insert", 0, index) for index in range(len(heard))]
    require_audio_extra()
    import jiwer

    steps = []
    for chunk in jiwer.process_words(" ".join(meant), " ".join(heard)).alignments[0]:
        meant_count = chunk.ref_end_idx - chunk.ref_start_idx
        heard_count = chunk.hyp_end_idx - chunk.hyp_start_idx
        steps += [
            Step(
                chunk.type,  # type: ignore[arg-type]
                chunk.ref_start_idx + min(offset, meant_count),
                chunk.hyp_start_idx + min(offset, heard_count),
            )
            for offset in range(max(meant_count, heard_count))
        ]
    return steps


def spoken_length(meant: Sequence[str], heard: Sequence[str]) -> int:
    """The length of the start of `meant` that is the fewest edits from `heard`."""
    ids = {unit: number for number, unit in enumerate(meant)}
    text = np.array([ids[unit] for unit in meant], np.int32)
    lengths = np.arange(len(meant) + 1, dtype=np.int32)
    edits = lengths
    for unit in heard:
        row = edits + 1
        np.minimum(row[1:], edits[:-1] + (text != ids.get(unit, -1)), out=row[1:])
        edits = np.minimum.accumulate(row - lengths) + lengths
    return len(meant) - int(np.argmin(edits[::-1]))


def error_rate(steps: Sequence[Step]) -> float | None:
    """Edits for each unit that was meant; None when none was."""
    meant = sum(step.kind != "insert" for step in steps)
    return sum(step.kind != "equal" for step in steps) / meant if meant else None
