"""From files, folders and lists of files to targets with names of their own."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from twinrun.errors import BadInput
from twinrun.files.text import read_text
from twinrun.fixes.importing import gsm8k, lm_eval_harness, perf_eval
from twinrun.fixes.importing.sections import Imported, LeftOut, Section, Unusable
from twinrun.records.documents import MAX_BYTES, parse_document, validate
from twinrun.records.targets import Target

_KINDS = (
    (perf_eval.recognizes, perf_eval.target),
    (lm_eval_harness.recognizes, lm_eval_harness.target),
    (gsm8k.recognizes, gsm8k.target),
)
_YAML = (".yaml", ".yml")
_LIST = ".txt"
# Leaves room for a number within the 100 characters of a target's name.
_NAME_LENGTH = 90


class _Document(BaseModel):
    model_config = ConfigDict(extra="allow", protected_namespaces=())
    # The example that an error gives for a file with no keys.
    model_name: Any = None


@dataclass(frozen=True)
class Import:
    files: list[Imported]

    @property
    def targets(self) -> list[Target]:
        return [file.target for file in self.files if file.target]

    @property
    def left_out(self) -> list[LeftOut]:
        return [entry for file in self.files for entry in file.left_out]


def import_text(text: str, file: str) -> Imported:
    document = parse_document(text, _Document, file)
    root = Section({key: value for key, value in document if key in document.model_fields_set}, file)
    convert = next((convert for recognizes, convert in _KINDS if recognizes(root)), None)
    if convert is None:
        raise BadInput(
            f"{file} is of no known kind. A vLLM test's file has `model_name` with `accuracy_threshold` "
            "or `tasks`, and a perf-eval workload has `name` and `vllm`."
        )
    try:
        fields = _given(convert(root))
    except Unusable as error:
        return _skipped(file, str(error))
    fields["name"] = _name(fields.get("name") or Path(file).stem)
    return Imported(file, validate(fields, Target, file), list(root.left_out()))


def import_paths(paths: Sequence[Path]) -> Import:
    """A bad file that `paths` names is bad input. One that a folder or a list leads to is skipped."""
    files: dict[str, Imported] = {}
    for path in paths:
        for imported in _import(path):
            files.setdefault(os.path.realpath(imported.file), imported)
    return Import(list(_with_unique_names(list(files.values()))))


def _import(path: Path) -> Iterator[Imported]:
    if path.is_dir():
        yield from _import_folder(path)
    elif path.suffix.lower() == _LIST:
        lines = [line.strip() for line in read_text(path, limit=MAX_BYTES).splitlines()]
        names = [line for line in lines if line and not line.startswith("#")]
        if not all(name.lower().endswith(_YAML) and name.isprintable() for name in names):
            raise BadInput(f"{path} is not a list of YAML files, one to a line.")
        yield from (_import_or_skip(path.parent / name) for name in names)
    else:
        yield import_text(read_text(path, limit=MAX_BYTES), str(path))


def _import_folder(folder: Path) -> Iterator[Imported]:
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        yield _skipped(str(folder), f"It cannot be read: {error.strerror}.")
        return
    for path in paths:
        if path.is_dir() and path.is_symlink():
            yield _skipped(str(path), "A link to a folder is followed only when it is named.")
        elif path.is_dir():
            yield from _import_folder(path)
        elif path.suffix.lower() in _YAML:
            yield _import_or_skip(path)
        elif path.suffix.lower() == _LIST:
            yield _skipped(str(path), "A list of files is read only when it is named.")
        else:
            yield _skipped(str(path), "It is not a YAML file.")


def _import_or_skip(path: Path) -> Imported:
    # Reading a named pipe would wait for ever.
    if not os.path.isfile(path):  # noqa: PTH113
        return _skipped(str(path), "It does not exist, or is not a regular file.")
    try:
        return import_text(read_text(path, limit=MAX_BYTES), str(path))
    except BadInput as error:
        return _skipped(str(path), str(error))


def _skipped(file: str, reason: str) -> Imported:
    return Imported(file, None, [LeftOut(file, None, reason)])


def _given(value: Any) -> Any:
    """What a file does not say is None until here, and then takes twinrun's default."""
    if isinstance(value, dict):
        return {key: _given(item) for key, item in value.items() if item is not None}
    return [_given(item) for item in value] if isinstance(value, list) else value


def _name(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", text, flags=re.ASCII).strip(".+-")[:_NAME_LENGTH] or "target"


def _with_unique_names(files: Sequence[Imported]) -> Iterator[Imported]:
    # Names become file names, and some file systems ignore case.
    wanted = {file.target.name.lower() for file in files if file.target}
    used: set[str] = set()
    for file in files:
        if file.target:
            name = file.target.name
            if name.lower() in used:
                numbered = (f"{file.target.name}-{number}" for number in itertools.count(2))
                name = next(new for new in numbered if new.lower() not in used and new.lower() not in wanted)
            used.add(name.lower())
            file = replace(file, target=file.target.model_copy(update={"name": name}))
        yield file
