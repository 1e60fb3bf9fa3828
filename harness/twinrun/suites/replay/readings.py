"""What one arm's replay leaves in its samples."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from pydantic import Field

from twinrun.records.results import Role
from twinrun.records.samples import Sample
from twinrun.records.values import Value

QUESTION = "modules"


class Worst(NamedTuple):
    """One measure at its worst, with the gain and the error of that step."""

    size: float
    gain: float
    error: float
    step: str


class Tensor(Value):
    module: str
    """Whose code made it."""
    worst: dict[str, Worst] = Field(default_factory=dict)
    """By measure. Empty if no bit differs."""
    norm: float = 0.0
    """Of a typical row of stock's."""


class Text(Value):
    """As the compiled server scores it, alone."""

    bits: str
    """A hash of the exact log-probabilities."""
    read: list[dict[int, float]]
    decoded: list[dict[int, float]]
    """The likeliest tokens at each position."""
    generated: list[int]


class Distance(Value):
    """Top-20 KL, in nats a token."""

    read: float
    decoded: float


class Reading(Value):
    role: Role
    shelf: str = ""
    why_not: str | None = None
    impossible: bool = False
    """No replay could have run in this server, in whichever role."""
    server_lost: bool = False
    unrecorded: bool = False
    recording: str = ""
    recorded_bytes: int = 0
    seconds: float = 0.0
    tensors: dict[str, Tensor] = Field(default_factory=dict)
    """In the order of the forward pass. Stock's show what a nudge of each module's input does."""
    idle: list[str] = Field(default_factory=list)
    unshared: list[str] = Field(default_factory=list)
    astray: list[str] = Field(default_factory=list)
    ran: list[tuple[str, str, list[str]]] = Field(default_factory=list)
    loading: list[tuple[str, str]] = Field(default_factory=list)
    elsewhere: list[tuple[str, str]] = Field(default_factory=list)
    texts: list[Text] = Field(default_factory=list)
    floor: Distance | None = None

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self | None:
        return next((cls.model_validate(sample.detail) for sample in samples), None)
