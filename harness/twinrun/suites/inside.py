"""A suite that brings code to run inside the arms, and one that compares their modules with it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from twinrun.records.numerics import Numerics
from twinrun.records.results import Role
from twinrun.records.samples import Sample
from twinrun.runtimes.base import Event

Mark = tuple[str, str]
"""A patched file, and a changed function or `function:line` of it."""


@dataclass(frozen=True)
class Within:
    """What `client.arm` tells a suite about an arm that twinrun started."""

    role: Role
    shelf: str
    """The name of the folder that stock's code can fill and after's can read."""
    events: Callable[[], Sequence[Event]]
    """All that the arm's code has reported so far with `suite=` this suite's name."""
    stock: Sequence[Sample] = ()
    """Stock's first pass of this suite."""
    bare: bool = False
    """The arm failed while a suite's code was at work, and has been started again without any."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """Its checkpoint's."""


@runtime_checkable
class Inside(Protocol):
    """It is asked before the other suites."""

    @property
    def inside(self) -> Mapping[str, bytes]:
        """Python files by path. Each process of the arm imports the top-level modules as it starts."""


def package(folder: Path, name: str) -> dict[str, bytes]:
    """That folder's Python files, as a package of this name."""
    files = sorted(folder.rglob("*.py"))
    return {f"{name}/{file.relative_to(folder).as_posix()}": file.read_bytes() for file in files}


@dataclass(frozen=True)
class Dissection:
    numerics: Numerics
    gap: str | None = None
    """Why a finding of no difference does not hold for the whole model."""
    in_modules: Mapping[Mark, Collection[str]] = field(default_factory=dict)
    """The changed code that ran in the forward pass, with the modules in which it did."""
    loading: Collection[Mark] = ()
    elsewhere: Collection[Mark] = ()
    awaited: bool = False
    """Stock has been recorded, and after is still to come. `gap` and `elsewhere` are then stock's."""
    unrecorded: bool = False
    """What stock had left on the shelf is gone. Starting it afresh would mend that."""


@runtime_checkable
class Dissecting(Protocol):
    def dissect(self, before: Sequence[Sample], after: Sequence[Sample]) -> Dissection: ...

    def fits(self, stored: Sequence[Sample], role: Role, shelf: str) -> bool:
        """Whether an earlier run's pass can be dissected as this arm's."""
