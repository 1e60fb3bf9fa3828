"""Shelves as volumes of a node's engine."""

import secrets
import time
from collections import defaultdict
from contextlib import closing
from datetime import datetime

import docker
from docker.errors import APIError
from docker.types import Mount

from twinrun.runtimes.base import Shelf
from twinrun.runtimes.docker.engines import connect, engine_faults
from twinrun.runtimes.docker.nodes import Node

FOLDER = "/twinrun-shelf"

_LABEL, _USED_LABEL = "twinrun.shelf", "twinrun.used"


def mounted(engine: docker.DockerClient, shelf: Shelf) -> Mount:
    """A volume's labels cannot change, so each use replaces an empty volume that holds the time."""
    name, used = f"twinrun-shelf-{shelf.name}", {_USED_LABEL: str(time.time())}
    earlier = _volumes(engine)[shelf.name]
    engine.api.create_volume(f"{name}-used-{secrets.token_hex(4)}", labels={_LABEL: shelf.name, **used})
    for volume in earlier.keys() - {name}:
        _remove(engine, volume)
    if name not in earlier:
        engine.api.create_volume(name, labels={_LABEL: shelf.name})
    # If it is pruned meanwhile, the engine makes it again, with these labels.
    return Mount(FOLDER, name, read_only=not shelf.writable, no_copy=True, labels={_LABEL: shelf.name})


def prune(node: Node, unused_since: datetime, *, dry_run: bool) -> list[str]:
    """Delete those that no arm has used since then, and give their names."""
    with closing(connect(node)) as engine, engine_faults("remove old shelves"):
        return [
            shelf
            for shelf, volumes in sorted(_volumes(engine).items())
            if max(volumes.values()) < unused_since.timestamp()
            and (dry_run or all(_remove(engine, volume) for volume in sorted(volumes)))
        ]


def _volumes(engine: docker.DockerClient) -> dict[str, dict[str, float]]:
    """By shelf, the time that each holds."""
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for volume in engine.api.volumes(filters={"label": _LABEL})["Volumes"] or []:
        found[volume["Labels"][_LABEL]][volume["Name"]] = float(volume["Labels"].get(_USED_LABEL, 0))
    return found


def _remove(engine: docker.DockerClient, volume: str) -> bool:
    """False if a container has it."""
    try:
        engine.api.remove_volume(volume)
    except APIError as error:
        if error.status_code not in (404, 409):
            raise
        return error.status_code == 404
    return True
