"""Which checks are asked, and how far."""

from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from twinrun.records.specs import Location, SuiteSpec

CheckName = Literal[
    "chat",
    "tools",
    "structured",
    "streams",
    "sampling",
    "images",
    "side_by_side",
    "prefix_cache",
    "speculative",
    "long_context",
]


def _listed(given: object) -> object:
    return given.replace(",", " ").split() if isinstance(given, str) else given


class ServingSpec(SuiteSpec):
    checks: Annotated[list[CheckName], BeforeValidator(_listed)] | None = None
    """The checks to ask. Left out, it is all of them."""
    cases: Location | None = None
    """A JSON-lines file of your own requests."""
    context_tokens: int = Field(32768, ge=512)
    """The length of the longest prompt, cut to fit the server."""
    concurrency: int = Field(64, ge=1, le=4096)
    """Requests in flight."""
    informational: bool = False
    """What the checks find is shown and decides nothing."""

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if self.checks == [] and self.cases is None:
            raise ValueError("give it `checks` or `cases`")
        return self

    @property
    def chosen(self) -> list[CheckName]:
        return [name for name in get_args(CheckName) if self.checks is None or name in self.checks]
