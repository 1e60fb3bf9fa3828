"""A disk that twinrun cannot see. Weights are fetched, hashed and checked where they lie."""

import base64
import secrets
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from twinrun import local
from twinrun.checkpoints.companions import Companion
from twinrun.checkpoints.folders import CONFIGS, Checkpoint, fingerprint, is_folder_name
from twinrun.checkpoints.inspection import Inspection, inspect_checkpoint
from twinrun.checkpoints.inspection.scales import ScaleValues, Tally
from twinrun.checkpoints.inspection.shards import Tensor
from twinrun.checkpoints.local import local_checkpoint
from twinrun.errors import BadInput, NodeFault
from twinrun.local.archives import Files, tree
from twinrun.runtimes.base import Build
from twinrun.runtimes.layout import HUB_CACHE

UPLOADS = Path("twinrun-local")

_DOCUMENTS = (*CONFIGS, "hf_quant_config.json", "*.index.json")


class FarDisk(ABC):
    """A checkpoint's folder is a path on the node, or a relative one within the node's hub cache."""

    def __init__(self, label: str, cache: Path, say: Callable[[str], None]) -> None:
        self._label, self._cache, self._say = label, cache, say

    @abstractmethod
    def check(self, model: str) -> None: ...

    def fetch(self, model: str, revision: str | None, build: Build) -> Checkpoint:
        self.check(model)
        if not (is_folder(model) or model.startswith(local.PREFIX)):
            return self._download(model, revision, build)
        if revision:
            raise BadInput(f"{model} is a folder, so it has no revision {revision}.")
        if is_folder(model):
            folder = self._folder(model, build)
        else:
            made = local_checkpoint(model, self._cache, self._say)
            folder = self._upload(model, made, UPLOADS / made.name, build)
        return Checkpoint(folder, **self._read(folder, build, "fingerprint"))

    def companion(self, wanted: Companion, build: Build) -> Checkpoint:
        if wanted.part == "path":
            return self._copy_of(Path(wanted.name), build)
        return self._download(wanted.name, wanted.revision, build, wanted.part)

    def inspect(self, folder: Path, build: Build, tensor_parallel: int, expert_parallel: bool) -> Inspection:
        """On a copy that has the headers, and holes where the weights are."""
        with tempfile.TemporaryDirectory(prefix="twinrun-") as name:
            copy = Path(name)
            for file, (size, head) in self._read(folder, build, "outline", documents=_DOCUMENTS).items():
                _write_outline(copy, file, size, base64.b64decode(head))
            return inspect_checkpoint(
                copy,
                tensor_parallel=tensor_parallel,
                expert_parallel=expert_parallel,
                read=lambda whole, tallied: self._scales(folder, build, copy, whole, tallied),
            )

    @abstractmethod
    def _read(self, folder: Path, build: Build, do: str, **given: object) -> Any:
        """A query of `inside/queries.py` about a checkpoint."""

    @abstractmethod
    def _tend(self, build: Build, do: str, given: Mapping[str, object]) -> Any:
        """A query that may write to the hub cache, and reach the hub."""

    @abstractmethod
    def _put(self, build: Build, files: Files) -> None:
        """Into the hub cache."""

    def _folder(self, model: str, build: Build) -> Path:
        return Path(model)

    def _download(
        self, name: str, revision: str | None, build: Build, part: str = "checkpoint"
    ) -> Checkpoint:
        self._say(f"Fetching {name} on {self._label}")
        found = self._tend(build, "download", {"name": name, "revision": revision, "part": part})
        for note in found["notes"]:
            self._say(note)
        folder = Path(found["folder"]).relative_to(HUB_CACHE)
        return Checkpoint(folder, folder.name, tuple(found["notes"]), found["config"])

    def _copy_of(self, own: Path, build: Build) -> Checkpoint:
        """Of a file or a folder of this machine's."""
        revision = fingerprint(own)
        copy = UPLOADS / revision.removeprefix("sha256:")[:24] / own.name
        return Checkpoint(self._upload(str(own), own, copy, build), revision)

    def _upload(self, name: str, source: Path, folder: Path, build: Build) -> Path:
        if not self._tend(build, "exists", {"path": f"{HUB_CACHE}/{folder}"}):
            self._say(f"Copying {name} to {self._label} (once)")
            unfinished = f"{folder.parent}/.{secrets.token_hex(6)}"
            self._put(build, {unfinished: source} if source.is_file() else tree(source, unfinished, [".*"]))
            move = {"source": f"{HUB_CACHE}/{unfinished}", "destination": f"{HUB_CACHE}/{folder}"}
            self._tend(build, "move", move)
        return folder

    def _scales(
        self, folder: Path, build: Build, copy: Path, whole: Sequence[Tensor], tallied: Sequence[Tensor]
    ) -> ScaleValues:
        def places(tensors: Sequence[Tensor]) -> list[object]:
            return [(each.dtype, str(each.file.relative_to(copy)), each.start, each.end) for each in tensors]

        found = self._read(folder, build, "scales", whole=places(whole), tallied=places(tallied))
        return ScaleValues(
            {each.name: base64.b64decode(data) for each, data in zip(whole, found["whole"], strict=True)},
            {each.name: Tally(*counts) for each, counts in zip(tallied, found["tallied"], strict=True)},
        )


def is_folder(model: str) -> bool:
    return not model.startswith(local.PREFIX) and is_folder_name(model)


def _write_outline(copy: Path, name: str, size: int, head: bytes) -> None:
    path = (copy / name).resolve()
    if not path.is_relative_to(copy.resolve()):
        raise NodeFault(f"The node listed {name!r}, which is outside the checkpoint.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(head)
        file.truncate(size)
