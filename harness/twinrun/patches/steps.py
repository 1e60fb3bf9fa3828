"""What diffs and anchored edits have in common."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

Texts = dict[str, str | None]
"""Files by path. None stands for one that is absent."""

# A hint reads the whole file, so only the first misses get one.
_HINTED = 5
MOST_PROBLEMS = 50


class Miss(Exception):
    """The code is neither as a change expects it nor as the change would leave it."""

    def __init__(self, message: str, hint: Callable[[], str] = str) -> None:
        super().__init__(message)
        self.hint = hint

    def told(self, *, hinted: bool) -> str:
        return f"{self} {self.hint() if hinted else ''}".rstrip()


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    present: list[str] = field(default_factory=list)
    """The names of the required changes that the files already had."""
    made: list[str] = field(default_factory=list)
    """The names of the edits and hunks that they lacked."""
    skipped: list[str] = field(default_factory=list)

    @property
    def wants_hints(self) -> bool:
        return len(self.problems) < _HINTED

    @property
    def full(self) -> bool:
        """The patch has drifted beyond doubt, so the rest of it is not tried."""
        return len(self.problems) >= MOST_PROBLEMS


class Step(Protocol):
    @property
    def paths(self) -> list[str]: ...

    def apply(self, texts: Texts, findings: Findings) -> None:
        """Change `texts`, and record in `findings` whatever was not changed."""

    def take_back(self, texts: Texts, findings: Findings) -> bool:
        """Whether `texts` have this step in them. Undoes it where it can, for the step before to look."""
