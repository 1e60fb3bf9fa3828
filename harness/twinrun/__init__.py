"""Compare a stock and a patched vLLM on the same questions, and say what the patch did.

These names are the front door. It stands above both the library and the service, since a run from Python is
stored and shares GPUs as any other does. Each name is imported when it is first used.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from twinrun import moved

__all__ = [
    "BadInput",
    "Client",
    "Comparison",
    "Diagnosis",
    "Inspection",
    "RunResult",
    "Settings",
    "TwinrunError",
    "Verdict",
    "comment",
    "compare",
    "diagnose",
    "inspect",
    "model_card",
    "run",
]

_HOMES = {
    "BadInput": "twinrun.errors",
    "Client": "twinrun_service.python.client",
    "Comparison": "twinrun.compare",
    "Diagnosis": "twinrun.records.failures",
    "Inspection": "twinrun.checkpoints.inspection",
    "RunResult": "twinrun.records.results",
    "Settings": "twinrun_service.settings",
    "TwinrunError": "twinrun.errors",
    "Verdict": "twinrun.records.verdicts",
    **dict.fromkeys(
        ["comment", "compare", "diagnose", "inspect", "model_card", "run"], "twinrun_service.python.functions"
    ),
}

if TYPE_CHECKING:
    from twinrun.checkpoints.inspection import Inspection
    from twinrun.compare import Comparison
    from twinrun.errors import BadInput, TwinrunError
    from twinrun.records.failures import Diagnosis
    from twinrun.records.results import RunResult
    from twinrun.records.verdicts import Verdict
    from twinrun_service.python.client import Client
    from twinrun_service.python.functions import comment, compare, diagnose, inspect, model_card, run
    from twinrun_service.settings import Settings

    __version__: str


def _load(name: str) -> object:
    return getattr(import_module(_HOMES[name]), name)


class _Compare(ModuleType):
    """`twinrun.compare` is a package and a function."""

    __call__ = __wrapped__ = property(lambda _: _load("compare"))


class _Door(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name == "compare":
            return import_module("twinrun.compare")
        if name == "__version__":
            return import_module("importlib.metadata").version("twinrun")
        if name not in _HOMES:
            raise AttributeError(f"module 'twinrun' has no attribute {name!r}")
        return _load(name)

    def __setattr__(self, name: str, value: object) -> None:
        # Python binds a package here once it is imported, whoever imports it.
        if name == "compare" and type(value) is ModuleType:
            value.__class__ = _Compare
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *__all__})


sys.modules[__name__].__class__ = _Door
moved.install()
