"""The disk of a node that twinrun cannot see. Weights are fetched, hashed and checked where they lie."""

import base64
import secrets
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from docker.types import Mount

from twinrun import local
from twinrun.checkpoints.companions import Companion
from twinrun.checkpoints.folders import CONFIGS, Checkpoint, is_folder_name
from twinrun.checkpoints.inspection import Inspection, inspect_checkpoint
from twinrun.checkpoints.inspection.scales import ScaleValues, Tally
from twinrun.checkpoints.inspection.shards import Tensor
from twinrun.checkpoints.local import local_checkpoint
from twinrun.errors import BadInput, NodeFault
from twinrun.local.archives import tar_stream, tree
from twinrun.runtimes.base import Build
from twinrun.runtimes.disks import prune_local_downloads
from twinrun.runtimes.docker import containers, mounts
from twinrun.runtimes.docker.engines import connect, engine_faults
from twinrun.runtimes.docker.images import tools_image
from twinrun.runtimes.docker.mounts import CHECKPOINT, HUB_CACHE
from twinrun.runtimes.docker.nodes import Node
from twinrun.runtimes.docker.queries import Queries

_DOCUMENTS = (*CONFIGS, "hf_quant_config.json", "*.index.json")
_UPLOADS = Path("twinrun-local")


class NodeDisk:
    """A checkpoint's folder is a path on the node, or a relative one within the node's hub cache."""

    def __init__(
        self, node: Node, errands: Callable[[], Queries], cache: Path, say: Callable[[str], None]
    ) -> None:
        self._node, self._queries, self._cache, self._say = node, errands, cache, say
        self._mounts: dict[Path, list[Mount]] = {}

    def check(self, model: str) -> None:
        if _is_folder(model) and not model.startswith("/"):
            raise self._node.lacking(
                f"Give the checkpoint {model} as an absolute path on {self._node.label}."
            )

    def fetch(self, model: str, revision: str | None, build: Build) -> Checkpoint:
        self.check(model)
        if not (_is_folder(model) or model.startswith(local.PREFIX)):
            return self._download(model, revision, build)
        if revision:
            raise BadInput(f"{model} is a folder, so it has no revision {revision}.")
        folder = Path(model) if _is_folder(model) else self._upload(model, build)
        return Checkpoint(folder, **self._read(folder, build, "fingerprint"))

    def companion(self, wanted: Companion, build: Build) -> Checkpoint:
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

    def mounted(self, folder: Path, build: Build) -> tuple[str, list[Mount]]:
        """Where a container with the hub cache and these mounts finds the checkpoint."""
        if not folder.is_absolute():
            return f"{HUB_CACHE}/{folder}", []
        if folder not in self._mounts:
            self._mounts[folder] = self._folder_mounts(folder, build)
        return CHECKPOINT, self._mounts[folder]

    def _folder_mounts(self, folder: Path, build: Build) -> list[Mount]:
        whole = mounts.whole_folder(folder)
        found = self._run(build, "listing", {"folder": CHECKPOINT}, mounts=whole)
        if not set(CONFIGS) & set(found["files"]):
            raise BadInput(f"{folder} has no config.json, so it is not a checkpoint that vLLM can serve.")
        return (
            mounts.file_by_file({name: folder / name for name in found["files"]}) if found["links"] else whole
        )

    def _download(
        self, name: str, revision: str | None, build: Build, part: str = "checkpoint"
    ) -> Checkpoint:
        self._say(f"Fetching {name} on {self._node.label}")
        found = self._run(
            build,
            "download",
            {"name": name, "revision": revision, "part": part},
            writes=True,
            user="0",
            environment=mounts.hub_environment(),
            network_mode=self._node.network or "default",
        )
        for note in found["notes"]:
            self._say(note)
        folder = Path(found["folder"]).relative_to(HUB_CACHE)
        return Checkpoint(folder, folder.name, tuple(found["notes"]), found["config"])

    def _upload(self, model: str, build: Build) -> Path:
        made = local_checkpoint(model, self._cache, self._say)
        folder = _UPLOADS / made.name
        if self._run(build, "exists", {"path": f"{HUB_CACHE}/{folder}"}):
            return folder
        self._say(f"Copying {model} to {self._node.label} (once)")
        unfinished, queries = f"{_UPLOADS}/.{secrets.token_hex(6)}", self._queries()
        with engine_faults(f"copy {model}"):
            holder = queries.engine.containers.create(
                str(build.digest),
                entrypoint="python3",
                labels=queries.labels,
                volumes=mounts.hub_cache(self._node, writable=True),
            )
            try:
                holder.put_archive(HUB_CACHE, tar_stream(tree(made, unfinished)))
            finally:
                holder.remove(force=True)
        move = {"source": f"{HUB_CACHE}/{unfinished}", "destination": f"{HUB_CACHE}/{folder}"}
        self._run(build, "move", move, writes=True, user="0")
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

    def _read(self, folder: Path, build: Build, do: str, **given: object) -> Any:
        inside, its_mounts = self.mounted(folder, build)
        return self._run(build, do, {"folder": inside, **given}, mounts=its_mounts)

    def _run(
        self, build: Build, do: str, given: Mapping[str, object], *, writes: bool = False, **options: Any
    ) -> Any:
        volumes = mounts.hub_cache(self._node, writable=writes)
        try:
            return self._queries().run(str(build.digest), do, given, volumes=volumes, **options)
        except NodeFault as error:
            # A mistyped path must not get the node set aside.
            _, refused, why = str(error).partition('invalid mount config for type "bind": ')
            if not refused:
                raise
            path = why.removeprefix("bind source path does not exist: ")
            said = f"{path} does not exist on {self._node.label}" if path != why else why
            raise self._node.lacking(
                f"{said}. Give a checkpoint folder on the node, or a hub name."
            ) from error


def prune_downloads(node: Node, cache: Path, *, dry_run: bool) -> list[int]:
    """Delete what killed downloads have left in the node's hub cache, and give each file's size."""
    if node.url is None:
        return prune_local_downloads(dry_run=dry_run)
    with closing(connect(node)) as engine:
        sizes: list[int] = Queries(engine, node, {containers.LABEL: "prune"}).run(
            tools_image(engine, node, cache, lambda _: None),
            "prune",
            {"folder": HUB_CACHE, "dry_run": dry_run},
            user="0",
            volumes=mounts.hub_cache(node, writable=not dry_run),
        )
    return sizes


def _is_folder(model: str) -> bool:
    return not model.startswith(local.PREFIX) and is_folder_name(model)


def _write_outline(copy: Path, name: str, size: int, head: bytes) -> None:
    path = (copy / name).resolve()
    if not path.is_relative_to(copy.resolve()):
        raise NodeFault(f"The node listed {name!r}, which is outside the checkpoint.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(head)
        file.truncate(size)
