"""What a sample keeps of a case, as its detail."""

from statistics import fmean
from typing import Self

from pydantic import Field

from twinrun.records.samples import Sample
from twinrun.records.values import Value
from twinrun.suites.serving.rules import RULES


class Outcome(Value):
    held: dict[str, list[bool]] = Field(default_factory=dict)
    """By rule, whether each try kept it."""
    gauges: dict[str, list[float]] = Field(default_factory=dict)
    where: str = ""
    room: int = 0
    """The server's length."""
    finding: str | None = None
    """Why the request got no answer."""
    skipped: bool = False

    @classmethod
    def of(cls, sample: Sample) -> Self:
        return cls.model_validate(sample.detail)

    def keeps(self, rule: str) -> bool | None:
        """None where the rule does not apply."""
        if (tries := self.held.get(rule)) is None:
            return None
        # Only an equality is excused by a later try. A strict rule that is broken now and then is broken.
        return any(tries) if RULES[rule].repeated and not RULES[rule].strict else tries[0]

    @property
    def share_kept(self) -> float:
        return fmean(bool(self.keeps(rule)) for rule in self.held)
