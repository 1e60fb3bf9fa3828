"""A suite of checks, which gives no score and compares the arms by rules of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from twinrun.records.deltas import Delta
from twinrun.records.samples import Sample
from twinrun.suites.offered import Kind


@dataclass(frozen=True)
class Checked:
    deltas: Sequence[Delta] = ()
    """One for each check in which the arms differ, or may."""
    lost: Sequence[str] = ()
    """The questions that show a loss."""
    held: Sequence[str] = ()
    """The checks that could have shown a loss, and did not."""
    left_out: Mapping[Kind, str] = field(default_factory=dict)
    """For each kind of request that it looked into, the words for what remains unasked of it."""
    notes: Sequence[str] = ()
    suspicion: str | None = None
    """Why after cannot be called sound, where before has given nothing to compare it with."""


@runtime_checkable
class Checking(Protocol):
    def check(self, before: Sequence[Sample], after: Sequence[Sample], alpha: float, alike: bool) -> Checked:
        """`alike` is whether the arms have the same arguments, and so have to take the same requests."""
