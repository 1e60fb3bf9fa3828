"""What `twinrun doctor` asks of a Docker node."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import docker
from huggingface_hub import constants as hub

from twinrun.errors import TwinrunError
from twinrun.runtimes import checks
from twinrun.runtimes.checks import Check
from twinrun.runtimes.docker import containers, mounts
from twinrun.runtimes.docker.engines import connect, engine_faults, is_podman
from twinrun.runtimes.docker.images import tools_image
from twinrun.runtimes.docker.networks import require_membership
from twinrun.runtimes.docker.nodes import Node
from twinrun.runtimes.docker.queries import Queries
from twinrun.runtimes.gpus import find_gpus
from twinrun.runtimes.provider import Say

# An unpacked vLLM image, or a mid-sized checkpoint.
_ROOM_FOR_MODELS_GIB = 50


def examine(node: Node, cache: Path, say: Say) -> Iterator[Check]:
    try:
        with closing(connect(node)) as engine, engine_faults("describe itself"):
            kind = "Podman" if is_podman(engine) else "Docker"
            yield Check(
                name="engine", node=node.name, detail=f"{kind} {engine.version()['Version']} answers."
            )
            for check in _on_the_node(engine, node, cache, say):
                yield check.model_copy(update={"node": node.name})
    except TwinrunError as error:
        yield Check(name="engine", node=node.name, status="failed", detail=str(error))


def _on_the_node(engine: docker.DockerClient, node: Node, cache: Path, say: Say) -> Iterator[Check]:
    image = tools_image(engine, node, cache, say)
    queries = Queries(engine, node, {containers.LABEL: "doctor"})
    yield checks.tried(
        "gpus", lambda: checks.gpus(queries.gpus(image) if node.url else find_gpus(), node.declared_gpus)
    )
    layers, downloads = queries.run(
        image, "free_bytes", {"folders": ["/", mounts.HUB_CACHE]}, volumes=mounts.hub_cache(node)
    )
    yield checks.room("disk", layers, _ROOM_FOR_MODELS_GIB, "for images", "move the engine's data-root")
    remedy = "set the node's `hub_cache`" if node.url else "set HF_HUB_CACHE"
    yield checks.room("hub cache", downloads, _ROOM_FOR_MODELS_GIB, "for checkpoints", remedy)
    if node.network:
        yield (network := checks.tried("network", partial(_network, engine, node.network)))
        if network.status == "failed":
            return
    if node.url and not hub.HF_HUB_OFFLINE:
        asked = {"url": hub.ENDPOINT, "timeout": checks.HUB_TIMEOUT_S}
        yield checks.hub(queries.run(image, "reach", asked, network_mode=node.network or "default"))


def _network(engine: docker.DockerClient, name: str) -> Check:
    require_membership(engine, name)
    return Check(name="network", detail=f"This worker is on {name}.")
