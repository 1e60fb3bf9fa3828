"""What an entry point in the group `twinrun.suites` names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from twinrun.records.specs import SuiteKind
from twinrun.suites.base import Script, Suite
from twinrun.suites.context import SuiteContext


@dataclass(frozen=True, kw_only=True)
class SuitePlugin(SuiteKind):
    build: Callable[[Any, SuiteContext], Suite | Sequence[Suite]]
    """Takes an instance of `options`. Several suites are named `NAME` or `NAME-PART`."""
    check: Callable[[Any], None] = lambda options: None
    """Raises BadInput for what cannot work, without loading any data."""
    builds_last: bool = False
    """Whether it makes use of data that another suite may download."""


@dataclass(frozen=True, kw_only=True)
class ScriptPlugin(SuiteKind):
    """Each arm runs a script in place of a server."""

    build: Callable[[Any, SuiteContext], Script]
    serves: ClassVar[bool] = False
