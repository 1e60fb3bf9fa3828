"""The Docker runtime as a plug-in. Each engine in its settings is a node."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from pydantic import Field

from twinrun.records.gpus import Gpu
from twinrun.records.values import Value
from twinrun.runtimes.checks import Check
from twinrun.runtimes.docker import checks, containers, images, shelves
from twinrun.runtimes.docker.node_disk import prune_downloads
from twinrun.runtimes.docker.nodes import LOCAL, Node, Nodes
from twinrun.runtimes.docker.runtime import DockerRuntime
from twinrun.runtimes.provider import Keep, Provider, Pruned, Say, Started


class DockerSettings(Value):
    nodes: Nodes = Field(default_factory=lambda: [LOCAL])


class DockerProvider(Provider[DockerSettings]):
    Settings = DockerSettings
    pins_images = True

    @classmethod
    def for_nodes(cls, runtime: str, settings: DockerSettings, cache: Path) -> Sequence[Self]:
        return [cls(runtime, DockerSettings(nodes=[node]), cache) for node in settings.nodes]

    @property
    def name(self) -> str:
        return self._node.name

    @property
    def label(self) -> str:
        return self._node.label

    @property
    def url(self) -> str | None:
        return self._node.url

    @property
    def declared_gpus(self) -> list[Gpu] | None:
        return self._node.declared_gpus

    def open(self, run_id: str, owner: str, say: Say) -> DockerRuntime:
        return DockerRuntime(run_id, self.cache, say, node=self._node, owner=owner)

    def started(self) -> Sequence[Started]:
        return containers.containers_on(self._node)

    def remove(self, id: str) -> None:
        containers.remove_container(self._node, id)

    def prune(self, keep: Keep) -> Iterator[Pruned]:
        node = self._node
        for name in shelves.prune(node, keep.shelves_since, dry_run=keep.dry_run):
            yield Pruned("shelf", name)
        if keep.images_since:
            for id, created in images.patched_images(node).items():
                unused = created < keep.images_since and id not in keep.images
                if unused and (keep.dry_run or images.remove_image(node, id)):
                    yield Pruned("image", id)
        if not keep.dry_run:
            yield from (Pruned("download") for _ in prune_downloads(node, self.cache, dry_run=False))

    def checks(self, say: Say) -> Iterator[Check]:
        return checks.examine(self._node, self.cache, say)

    def pinned(self, image: str, say: Say, *, moves: bool) -> str:
        return images.resolve_image(self._node, image, self.cache, say, or_the_copy=not moves)

    @property
    def _node(self) -> Node:
        return self.settings.nodes[0]
