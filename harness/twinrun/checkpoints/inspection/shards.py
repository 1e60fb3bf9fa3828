"""Find the weight files that vLLM would load, and read their headers."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from twinrun.checkpoints.inspection.findings import Findings
from twinrun.errors import BadInput
from twinrun.files.text import MIB, read_text

# The index of a model with a trillion parameters is about 30 MiB.
_MAX_JSON_BYTES = 256 * MIB
_MAX_HEADER_BYTES = 100_000_000  # the safetensors format's own limit
_CHUNK_BYTES = 16 * MIB
_NUMBERED = re.compile(r"(.+-)(\d{1,5})(-of-(\d{1,5})\.safetensors)")


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    file: Path
    start: int
    end: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def chunks(self) -> Iterator[bytes]:
        with self.file.open("rb", buffering=0) as file:
            file.seek(self.start)
            for at in range(self.start, self.end, _CHUNK_BYTES):
                yield file.read(min(_CHUNK_BYTES, self.end - at))


@dataclass
class Shards:
    tensors: dict[str, Tensor] = field(default_factory=dict)
    listed: list[str] = field(default_factory=list)
    """The tensors that the index names."""
    whole: bool = True
    """False when a file could not be read, so that a tensor's absence says nothing more."""


def read_object(path: Path, findings: Findings) -> dict[str, Any]:
    """A JSON file's keys and values; none when it is absent or broken."""
    if not path.is_file():
        return {}
    try:
        document = json.loads(read_text(path, limit=_MAX_JSON_BYTES))
    except (ValueError, RecursionError, BadInput) as error:
        findings.problem(path.name, f"Is not readable JSON: {str(error).rstrip('.')}.")
        return {}
    if not isinstance(document, dict):
        findings.problem(path.name, "Must hold a JSON object.")
        return {}
    return document


def read_shards(folder: Path, findings: Findings) -> Shards:
    present = sorted(path.name for path in folder.glob("*.safetensors") if not path.name.startswith("."))
    # Mistral's checkpoints may hold the same weights twice, and vLLM loads one set.
    usual = [name for name in present if not name.startswith("consolidated")]
    index = f"{'model' if usual or not present else 'consolidated'}.safetensors.index.json"
    places = _read_index(folder / index, findings)
    shards = Shards(listed=list(places))
    for name in sorted(set(places.values())) or _with_absent_numbers(usual or present):
        if fault := _fault_of(folder, name):
            findings.problem(name, fault)
            shards.whole = False
            continue
        for tensor in _read_header(folder / name):
            if tensor.name in shards.tensors:
                findings.warn(tensor.name, "Is in two files, and whichever loads last wins.")
            shards.tensors[tensor.name] = tensor
    return shards


def _read_index(path: Path, findings: Findings) -> dict[str, str]:
    index = read_object(path, findings)
    places = index.get("weight_map")
    if isinstance(places, dict) and all(isinstance(file, str) for file in places.values()):
        return places
    if index:
        findings.problem(path.name, "Has no `weight_map` from tensors to files.")
    return {}


def _with_absent_numbers(names: list[str]) -> list[str]:
    """With no index, a name such as model-00001-of-00003 still says which files there must be."""
    series = {(m[1], len(m[2]), m[3], int(m[4])) for name in names if (m := _NUMBERED.fullmatch(name))}
    expected = set(names)
    for start, width, end, total in series:
        first = 0 if f"{start}{0:0{width}}{end}" in names else 1
        expected |= {f"{start}{number:0{width}}{end}" for number in range(first, first + total)}
    return sorted(expected)


def _fault_of(folder: Path, name: str) -> str | None:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        return "The index names a file outside the checkpoint's folder."
    path = folder / name
    if not path.is_file():
        return "This shard is missing. Download it again."
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            return "Is a Git LFS pointer, not the weights. Run `git lfs pull`."
    try:
        with safe_open(path, framework="numpy"):
            return None
    except SafetensorError as error:
        return _shortfall(path) or f"Is cut or damaged ({error}). Download it again."


def _shortfall(path: Path) -> str | None:
    try:
        promised = max(tensor.end for tensor in _read_header(path))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    size = path.stat().st_size
    return f"Is cut: it has {size:,} of {promised:,} bytes. Download it again." if size < promised else None


def _read_header(path: Path) -> list[Tensor]:
    """The library gives no offsets, and cannot hand FP8 to NumPy."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length if length <= _MAX_HEADER_BYTES else 0))
    return [
        Tensor(
            name,
            entry["dtype"],
            tuple(entry["shape"]),
            path,
            *(8 + length + n for n in entry["data_offsets"]),
        )
        for name, entry in header.items()
        if name != "__metadata__"
    ]
