"""A fix: a folder with `fix.yaml` and its patch."""

import difflib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from twinrun.errors import BadInput
from twinrun.files.text import typed_path
from twinrun.records.documents import read_document
from twinrun.records.targets import Target, Text
from twinrun.records.values import Value, repeated

FIX_FILE = "fix.yaml"


class FixFile(Value):
    image: Text
    patch: Annotated[list[Text], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = Field(
        min_length=1
    )
    """Unified diffs, mailboxes, files of anchored edits and folders of them, applied in this order."""
    skip: list[Text] = Field(default_factory=list)
    """Patterns of the paths to leave out of its diffs."""
    targets: list[Target] = Field(min_length=1)
    summary: str = ""
    links: list[str] = Field(default_factory=list)
    format: Literal["1"] = "1"

    @field_validator("targets")
    @classmethod
    def _names_differ(cls, targets: list[Target]) -> list[Target]:
        names = [target.name for target in targets]
        if twice := repeated(names):
            raise ValueError(f"two targets are named `{twice}`")
        return targets


@dataclass(frozen=True)
class Fix:
    folder: Path
    file: FixFile

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def patch_paths(self) -> list[Path]:
        return [self.folder / name for name in self.file.patch]


def shipped_fixes() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    in_wheel = package / "shipped_fixes"
    root = in_wheel if in_wheel.is_dir() else package.parents[1] / "fixes"
    return {path.parent.name: path.parent for path in sorted(root.glob(f"*/{FIX_FILE}"))}


def load_fix(reference: str | Path) -> Fix:
    """Read a fix by its folder, its `fix.yaml` or the name under which it ships."""
    folder = _find(str(reference)).resolve()
    fix = Fix(folder, read_document(folder / FIX_FILE, FixFile))
    for name in fix.file.patch:
        _require_file(folder, name, "patch", or_a_folder=True)
    for index, target in enumerate(fix.file.targets):
        for at, spec in enumerate(target.suites):
            for key, name in spec.fix_files().items():
                _require_file(folder, name, f"targets[{index}].suites[{at}].{key}")
    return fix


def _find(reference: str) -> Path:
    path = typed_path(reference)
    if path.name == FIX_FILE and path.is_file():
        return path.parent
    if (path / FIX_FILE).is_file():
        return path
    shipped = shipped_fixes()
    if reference in shipped:
        return shipped[reference]
    if path.is_dir():
        raise BadInput(f"{path} has no {FIX_FILE}.")
    close = difflib.get_close_matches(reference, shipped, n=1)
    advice = f"Did you mean {close[0]}?" if close else f"The shipped fixes are {', '.join(shipped)}."
    raise BadInput(f"{reference} is neither a fix folder nor a shipped fix. {advice}")


def _require_file(folder: Path, name: str, field: str, *, or_a_folder: bool = False) -> None:
    try:
        path = (folder / name).resolve()
        found = path.is_relative_to(folder) and (path.is_file() or (or_a_folder and path.is_dir()))
    # A name that is too long, holds a NUL or is a loop of links.
    except (OSError, ValueError, RuntimeError):
        found = False
    if not found:
        raise BadInput(f"{folder / FIX_FILE}: {field}: the fix's folder has no file {name}")
