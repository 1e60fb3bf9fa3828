"""What code inside an arm can call. There it is the module `twinrun_arm`."""

from __future__ import annotations

import importlib.machinery
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

onlookers: list[Callable[[str, str], bool]] = []
"""Each is told the file and the mark of changed code as it runs. If one gives True, that is no proof."""


def report(**event: Any) -> None:
    """One write, so that the lines of several processes do not mix."""
    file = os.open(Path(__file__).parents[1] / "events.jsonl", os.O_WRONLY | os.O_APPEND)
    try:
        os.write(file, (json.dumps(event) + "\n").encode())
    finally:
        os.close(file)


def after_import(name: str, act: Callable[[ModuleType], None]) -> None:
    """Call `act` with that module, in each process that imports it, before any other code gets it."""
    sys.meta_path.insert(0, _AfterImport(name, act))


def found_behind(
    finder: object, name: str, path: Sequence[str] | None, target: ModuleType | None
) -> importlib.machinery.ModuleSpec | None:
    """What the import would find without this finder and those before it."""
    behind = sys.meta_path[[each is finder for each in sys.meta_path].index(True) + 1 :]
    return next(filter(None, (each.find_spec(name, path, target) for each in behind)), None)


class _AfterImport:
    def __init__(self, name: str, act: Callable[[ModuleType], None]) -> None:
        self._name, self._act = name, act

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = found_behind(self, name, path, target) if name == self._name else None
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            execute = spec.loader.exec_module

            def executing(module: ModuleType) -> None:
                execute(module)
                self._act(module)

            spec.loader.exec_module = executing  # type: ignore[method-assign]
        return spec
