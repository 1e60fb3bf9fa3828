"""Notice when both arms would read one run of lm-eval, which could only ever agree with itself."""

from collections.abc import Iterable, Sequence
from itertools import product, zip_longest
from pathlib import Path

from twinrun.compare.lines import lines
from twinrun.compare.outputs import Output
from twinrun.errors import BadInput


def require_different_files(before: Iterable[Path], after: Iterable[Path]) -> None:
    for one, other in product(before, after):
        if one.exists() and other.exists() and one.samefile(other):
            named = str(one) if one == other else f"{one}, which is also {other}"
            raise BadInput(
                f"Both arms would read {named}. Give each build's own --output_path, or, "
                "if one folder holds the runs of both, the two samples files."
            )


def copied(before: Sequence[Output], after: Sequence[Output]) -> str | None:
    """A sentence on the first of a task's outputs that both arms have a copy of."""
    for one, other in product(before, after):
        if not _two_runs(one, other) and _same_text(one.path, other.path):
            return (
                f"{other.path} is a copy of {one.path}, or nothing shows that it is another run. "
                "Give each build's folder as lm-eval wrote it."
            )
    return None


def _two_runs(one: Output, other: Output) -> bool:
    """A repeatable server gives equal samples twice, but lm-eval dates each run."""
    stamps_differ = one.has_samples and all((one.stamp, other.stamp)) and one.stamp != other.stamp
    if one.summary is None or other.summary is None:
        return stamps_differ
    return stamps_differ or one.summary != other.summary


def _same_text(one: Path, other: Path) -> bool:
    """A pipe cannot be read again."""
    return one.is_file() and other.is_file() and all(a == b for a, b in zip_longest(lines(one), lines(other)))
