"""The disk of a remote node, which twinrun reaches through containers."""

from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from docker.types import Mount

from twinrun.checkpoints.folders import CONFIGS
from twinrun.errors import BadInput, NodeFault
from twinrun.local.archives import Files, tar_stream
from twinrun.runtimes.base import Build
from twinrun.runtimes.disks import prune_local_downloads
from twinrun.runtimes.docker import containers, mounts
from twinrun.runtimes.docker.engines import connect, engine_faults
from twinrun.runtimes.docker.images import tools_image
from twinrun.runtimes.docker.mounts import CHECKPOINT, HUB_CACHE
from twinrun.runtimes.docker.nodes import Node
from twinrun.runtimes.docker.queries import Queries
from twinrun.runtimes.far_disk import FarDisk, is_folder


class NodeDisk(FarDisk):
    def __init__(
        self, node: Node, errands: Callable[[], Queries], cache: Path, say: Callable[[str], None]
    ) -> None:
        super().__init__(node.label, cache, say)
        self._node, self._queries = node, errands
        self._mounts: dict[Path, list[Mount]] = {}

    def check(self, model: str) -> None:
        if is_folder(model) and not model.startswith("/"):
            raise self._node.lacking(
                f"Give the checkpoint {model} as an absolute path on {self._node.label}."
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

    def _tend(self, build: Build, do: str, given: Mapping[str, object]) -> Any:
        reach = {"environment": mounts.hub_environment(), "network_mode": self._node.network or "default"}
        return self._run(build, do, given, writes=True, user="0", **(reach if do == "download" else {}))

    def _put(self, build: Build, files: Files) -> None:
        queries = self._queries()
        with engine_faults("take a checkpoint"):
            holder = queries.engine.containers.create(
                str(build.digest),
                entrypoint="python3",
                labels=queries.labels,
                volumes=mounts.hub_cache(self._node, writable=True),
            )
            try:
                holder.put_archive(HUB_CACHE, tar_stream(files))
            finally:
                holder.remove(force=True)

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
