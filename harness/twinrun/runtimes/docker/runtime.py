"""Arms as containers on a node's Docker engine."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import docker
from docker.errors import ImageNotFound
from docker.models.containers import Container
from docker.models.images import Image
from docker.types import Mount

from twinrun import redaction
from twinrun.records.gpus import Gpu
from twinrun.runtimes import jobs, layout
from twinrun.runtimes.base import SHELF_VARIABLE, Build, Files, Launch, Running
from twinrun.runtimes.disks import LocalDisk
from twinrun.runtimes.docker import containers, layers, mounts, shelves
from twinrun.runtimes.docker.engines import NodeApi, connect, engine_faults
from twinrun.runtimes.docker.images import PATCHED, find_image, tools_image
from twinrun.runtimes.docker.networks import require_membership
from twinrun.runtimes.docker.node_disk import NodeDisk
from twinrun.runtimes.docker.nodes import LOCAL, Node
from twinrun.runtimes.docker.queries import Queries
from twinrun.runtimes.docker.relay import Relay
from twinrun.runtimes.docker.running import PORT, RunningContainer
from twinrun.runtimes.gpus import find_gpus, wait_until_freed

# Tensor parallelism needs a large /dev/shm. A private one cannot hold another arm's leftovers.
_SHARED_MEMORY = "16g"


class DockerRuntime:
    name = "docker"
    starts_servers = True

    def __init__(
        self, run_id: str, cache: Path, say: Callable[[str], None], *, node: Node = LOCAL, owner: str = ""
    ) -> None:
        self.disk = NodeDisk(node, self._queries, cache, say) if node.url else LocalDisk(cache, say, node)
        self._node = node
        self._labels = {containers.LABEL: run_id, containers.OWNER_LABEL: owner}
        self._cache = cache
        self._say = say
        # A tag such as `nightly` moves, so it is resolved once.
        self._images: dict[str, Image] = {}
        self._gpus_seen: set[tuple[str, ...]] = set()

    @cached_property
    def _engine(self) -> docker.DockerClient:
        return connect(self._node)

    @cached_property
    def _tools_image(self) -> str:
        return tools_image(self._engine, self._node, self._cache, self._say)

    def _queries(self) -> Queries:
        return Queries(self._engine, self._node, self._labels)

    def close(self) -> None:
        if "_engine" in vars(self):
            self._engine.close()

    def gpus(self) -> list[Gpu]:
        if (declared := self._node.declared_gpus) is not None:
            return declared
        return self._queries().gpus(self._tools_image) if self._node.url else find_gpus()

    def wait_until_freed(self, gpus: Sequence[Gpu]) -> None:
        """Nothing is known of the memory of declared GPUs."""
        wait_until_freed(gpus, self.gpus)

    def stock(self, image: str, paths: Sequence[str], distributions: Sequence[str]) -> Build:
        with engine_faults(f"read the image {image}"):
            if image not in self._images:
                self._images[image] = find_image(self._engine, self._node, image, self._cache, self._say)
            found = self._images[image]
            build = Build(
                name=image,
                digest=found.id,
                base_digest=next(iter(found.attrs.get("RepoDigests") or []), found.id),
                commit=found.labels.get("ai.vllm.build.commit"),
                notes=[*json.loads(found.labels.get("twinrun.notes", "[]")), *_age(image, found)],
            )
            with self._finished_job(build, jobs.survey(paths, distributions)) as container:
                return jobs.surveyed(build, containers.events_of(container))

    def patched(self, stock: Build, files: Files) -> Build:
        job = jobs.rewrite(files)
        version = hashlib.sha256(str(stock.digest).encode() + job["job.json"]).hexdigest()[:24]
        name = f"{PATCHED}:{version}"
        with engine_faults(f"patch the image {stock.name}"):
            try:
                image = self._engine.images.get(name)
            except ImageNotFound:
                self._say(f"Building a patched image of {stock.name}")
                base = self._engine.images.get(str(stock.digest))
                with self._finished_job(stock, job, user="0") as container:
                    image = layers.image_of(self._engine, container, base, name, self._labels)
        return replace(stock, name=f"{stock.name} + patch", digest=image.id, files={**stock.files, **files})

    @contextmanager
    def start(self, launch: Launch) -> Iterator[Running]:
        api_key = redaction.new_key()
        # Behind a relay the server listens on its container's loopback, where no other host can reach it.
        relayed = bool(self._node.url and not self._node.network)
        self._require_gpus(launch)
        inside, checkpoint = self._checkpoint(launch)
        job, furnish = layout.start_job(launch, inside, "127.0.0.1" if relayed else "0.0.0.0", PORT)
        options = _options(self._queries(), launch, api_key, checkpoint)
        with ExitStack() as stack:
            with engine_faults(f"start {launch.build.name}"):
                if self._node.network:
                    require_membership(self._engine, self._node.network)
                image, api, relay = str(launch.build.digest), self._engine.api, None
                options["through"] = [*containers.preamble(self._engine.images.get(image)), *furnish]
                if launch.shelf:
                    options["mounts"] = [
                        *options.get("mounts", []),
                        shelves.mounted(self._engine, launch.shelf),
                    ]
                    options["environment"][SHELF_VARIABLE] = shelves.FOLDER
                    options["open_to_all"] = [shelves.FOLDER] if launch.shelf.writable else []
                container = stack.enter_context(
                    containers.job_container(self._engine, self._labels, image, job, **options)
                )
                if relayed and isinstance(api, NodeApi):
                    relay = Relay(api, str(container.id), jobs.relay_command(PORT))
                    stack.callback(relay.close)
                running = RunningContainer(self._node, container, relay, launch.log, api_key)
            stack.callback(running.stop)
            yield running

    def _require_gpus(self, launch: Launch) -> None:
        uuids = tuple(gpu.uuid for gpu in launch.gpus)
        # GPUs that are declared, and of which the engine is not even asked, are taken on trust.
        trusted = self._node.gpus is not None and self._node.gpus_by == "variable"
        if uuids and not trusted and uuids not in self._gpus_seen:
            self._queries().require_gpus(str(launch.build.digest), launch.gpus)
            self._gpus_seen.add(uuids)

    def _checkpoint(self, launch: Launch) -> tuple[str, list[Mount]]:
        if launch.checkpoint is None:
            return mounts.CHECKPOINT, []
        if isinstance(self.disk, NodeDisk):
            return self.disk.mounted(launch.checkpoint, launch.build)
        return mounts.CHECKPOINT, [*mounts.local_folder(launch.checkpoint), *mounts.brought(launch)]

    def _finished_job(self, build: Build, job: jobs.Job, **options: Any) -> AbstractContextManager[Container]:
        return self._queries().finished(str(build.digest), build.name, job, **options)


def _age(name: str, image: Image) -> list[str]:
    if not name.endswith((":nightly", ":latest")):
        return []
    # An image need not have a date.
    day = image.attrs.get("Created", "")[:10]
    return [f"{name} moves. The copy that ran was built on {day or 'an unknown day'}."]


def _options(queries: Queries, launch: Launch, api_key: str, checkpoint: list[Mount]) -> dict[str, Any]:
    node, options = queries.node, queries.gpu_options([gpu.uuid for gpu in launch.gpus])
    given = {**launch.passed_on, **launch.env, **options["environment"]}
    options |= {"shm_size": _SHARED_MEMORY, "environment": given}
    if launch.checkpoint is None:
        return options | {"network_mode": "none"}
    if node.network:
        options["network"] = node.network
    elif node.url is None:
        options["ports"] = {f"{PORT}/tcp": ("127.0.0.1", None)}
    return options | {
        "environment": {**layout.arm_environment(), **given, "VLLM_API_KEY": api_key},
        "volumes": mounts.hub_cache(node),
        "mounts": checkpoint,
    }
