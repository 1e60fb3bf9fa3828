"""The verdicts, their order and their exit codes."""

from collections.abc import Iterable
from enum import StrEnum


class Verdict(StrEnum):
    """Listed in the order in which a target's verdict becomes the run's."""

    BROKE = "broke"
    STILL_BROKEN = "still_broken"
    REGRESSED = "regressed"
    ERROR = "error"
    NOT_REPRODUCED = "not_reproduced"
    UNDECIDED = "undecided"
    FIXED = "fixed"
    IMPROVED = "improved"
    NO_HARM = "no_harm"

    @property
    def exit_code(self) -> int:
        if self in (Verdict.BROKE, Verdict.STILL_BROKEN, Verdict.REGRESSED):
            return 1
        return 0 if self in (Verdict.FIXED, Verdict.IMPROVED, Verdict.NO_HARM) else 3


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """With no verdicts at all, nothing was learned."""
    return min(verdicts, key=list(Verdict).index, default=Verdict.ERROR)
