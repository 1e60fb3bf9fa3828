"""Whether the arms compute the same, module by module."""

from typing import Literal

from pydantic import Field

from twinrun.records.values import Value

Finding = Literal["identical", "rounding", "diverged", "not_checked"]


class ModuleGap(Value):
    """How far after's result is from stock's on the same input, as a share of stock's."""

    name: str
    gain: float
    """The part that is a wrong scale: -0.01 is 1% too small."""
    error: float
    flagged: bool = False


class RankedModule(Value):
    """What one module of another checkpoint adds to the error."""

    name: str
    """As vLLM names it."""
    error: float
    """Of its own result, as a share of stock's."""
    added: float
    """The same as a share of the residual stream, which is what later layers get of it."""


class Hunk(Value):
    """A stretch of the patch, from the patched file."""

    path: str
    function: str
    line: int
    text: str
    loading: bool = False
    """It ran while the weights loaded, and not in the module's forward pass."""


class Numerics(Value):
    finding: Finding
    module: str | None = None
    """The first that computes something else. None also where only the compiled path does."""
    gain: float | None = None
    error: float | None = None
    """That module's. With `rounding`, the largest of any."""
    reason: str
    kl: float | None = None
    kl_floor: float | None = None
    """Top-20 KL in nats a token on the compiled path, and what rounding gives on stock."""
    modules: list[ModuleGap] = Field(default_factory=list)
    """In the order of the forward pass. Empty where none differs."""
    ranking: list[RankedModule] = Field(default_factory=list)
    """Where only the arms' checkpoints differ, the modules beyond rounding, with the most harmful first."""
    hunks: list[Hunk] = Field(default_factory=list)
    """The changes that ran in `module`, or while the weights loaded."""


def not_checked(why: str) -> Numerics:
    return Numerics(finding="not_checked", reason=f"The modules were not compared: {why.rstrip('.')}.")


NOT_ASKED = not_checked("no replay was run")
