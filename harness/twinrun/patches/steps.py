"""What diffs and anchored edits have in common."""

from dataclasses import dataclass, field
from typing import Protocol

Texts = dict[str, str | None]
"""Files by path. None stands for one that is absent."""


class Miss(Exception):
    """The code is neither as a change expects it nor as the change would leave it."""


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    present: list[str] = field(default_factory=list)
    """The names of the required changes that the files already had."""
    made: list[str] = field(default_factory=list)
    """The names of the edits and hunks that they lacked."""
    skipped: list[str] = field(default_factory=list)


class Step(Protocol):
    @property
    def paths(self) -> list[str]: ...

    def apply(self, texts: Texts, findings: Findings) -> None:
        """Change `texts`, and record in `findings` whatever was not changed."""

    def take_back(self, texts: Texts, findings: Findings) -> bool:
        """Whether `texts` have this step in them. Undoes it where it can, for the step before to look."""
