"""A target: a checkpoint, how to serve it, what to ask it and how stock is expected to fail."""

import shlex
from typing import Annotated, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    StringConstraints,
    field_validator,
    model_validator,
)

from twinrun import server_args
from twinrun.records.failures import FailureKind
from twinrun.records.specs import SuiteSpec as SuiteSpec
from twinrun.records.specs import default_suites, kind_of
from twinrun.records.values import Text as Text
from twinrun.records.values import Value, repeated

NAME_PATTERN = r"^\w[\w.+-]*$"
VARIABLE_PATTERN = r"^[A-Za-z_][A-Za-z0-9_]*$"


def is_endpoint(image: str) -> bool:
    return image.lower().startswith(("http://", "https://"))


def is_task_file(suite: str) -> bool:
    return suite.endswith((".yaml", ".yml")) or "/" in suite


def _split(value: object) -> object:
    return shlex.split(server_args.on_one_line(value)) if isinstance(value, str) else value


Arguments = Annotated[list[str], BeforeValidator(_split)]
Environment = dict[Annotated[str, StringConstraints(pattern=VARIABLE_PATTERN)], str]
# Names become parts of file names.
Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN, max_length=100)]


class Hardware(Value):
    gpus: int | None = Field(None, ge=0)
    """Left out, as many as the parallel sizes in the arguments need, if the node has GPUs at all."""
    compute_capability: float | None = Field(None, gt=0)
    memory_gib: float | None = Field(None, gt=0)
    """Both are the least that each GPU must have."""


class Expect(Value):
    failure: FailureKind | None = None
    message: Text | None = None
    """Text that the root-cause line contains."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.failure is None and self.message is None:
            raise ValueError("give `failure`, `message` or both")
        return self


class Override(Value):
    """What one arm does differently. Arguments and environment are added to the target's."""

    image: Text | None = None
    model: Text | None = None
    revision: Text | None = None
    args: Arguments = Field(default_factory=list)
    env: Environment = Field(default_factory=dict)


class Reference(Override):
    """A stock arm that works, for judging the patched arm when `before` has no score."""

    max_loss: float = Field(0.03, gt=0, lt=1)


class Target(Value):
    name: Name
    model: Text | None = None
    """A hub name, a folder or a `local:` name. Left out of a served target, the user gives `--model`."""
    revision: Text | None = None
    image: Text | None = None
    args: Arguments = Field(default_factory=list)
    env: Environment = Field(default_factory=dict)
    hardware: Hardware = Hardware()
    suites: list[SerializeAsAny[SuiteSpec]] = Field(
        default_factory=lambda: [SuiteSpec(name=name) for name in default_suites()], min_length=1
    )
    expect: Expect | None = None
    control: bool = False
    local: bool = False
    """A small version of the real target, which needs no GPU and runs only when asked for."""
    inspect: bool = True
    """Whether a checkpoint with problems is refused before it is served."""
    require_all: bool = False
    """Whether a changed function that did not run keeps the patch from passing."""
    accept_change: bool = False
    """Whether the patch is meant to compute something else, so that the suites alone judge it."""
    before: Override = Override()
    after: Override = Override()
    reference: Reference | None = None

    @field_validator("suites")
    @classmethod
    def _suites_go_together(cls, suites: list[SuiteSpec]) -> list[SuiteSpec]:
        names = [suite.name for suite in suites]
        if twice := repeated(names):
            raise ValueError(f"`{twice}` is listed twice")
        if names[1:] and (alone := [name for name in names if not kind_of(name).serves]):
            raise ValueError(f"`{alone[0]}` starts no server, so it needs a target of its own")
        return suites

    @model_validator(mode="after")
    def _control_expects_nothing(self) -> Self:
        if self.control and self.expect:
            raise ValueError("a control is not affected by the fix, so it cannot have `expect`")
        return self

    @property
    def probe(self) -> SuiteSpec | None:
        """Its suite, if that runs a script in place of a server."""
        return None if kind_of(self.suites[0].name).serves else self.suites[0]
