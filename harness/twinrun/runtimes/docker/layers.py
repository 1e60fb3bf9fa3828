"""Turn a container that has rewritten some files into an image."""

import hashlib
import json
from collections.abc import Iterable
from datetime import UTC, datetime

import docker
from docker.errors import APIError, ImageLoadError
from docker.models.containers import Container
from docker.models.images import Image

from twinrun.local.archives import Files, tar_stream
from twinrun.runtimes import jobs
from twinrun.runtimes.docker import containers
from twinrun.runtimes.docker.queries import VISIBLE_DEVICES


def image_of(
    engine: docker.DockerClient, container: Container, base: Image, name: str, labels: Iterable[str]
) -> Image:
    """It starts as `base` does, without the container's `labels`."""
    try:
        # A commit compares every file of the image, unless the storage driver is overlay2.
        return _load(engine, base, containers.job_file(container, jobs.LAYER), name)
    except (APIError, ImageLoadError):
        # The containerd store and Podman refuse an archive that leaves out the layers they have.
        return _commit(container, base, name, labels)


def _load(engine: docker.DockerClient, base: Image, layer: bytes, name: str) -> Image:
    below = base.attrs["RootFS"]["Layers"]
    config = {
        "architecture": base.attrs["Architecture"],
        "variant": base.attrs.get("Variant", ""),
        "os": base.attrs["Os"],
        "created": datetime.now(UTC).isoformat(),
        "config": base.attrs["Config"],
        "rootfs": {"type": "layers", "diff_ids": [*below, f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = {
        "Config": "config.json",
        "RepoTags": [name],
        "Layers": [*["absent"] * len(below), "layer.tar"],
    }
    files: Files = {
        "manifest.json": json.dumps([manifest]).encode(),
        "config.json": json.dumps(config).encode(),
        "layer.tar": layer,
    }
    engine.images.load(b"".join(tar_stream(files)))
    return engine.images.get(name)


def _commit(container: Container, base: Image, name: str, labels: Iterable[str]) -> Image:
    config = base.attrs["Config"]
    env = dict(pair.partition("=")[::2] for pair in config.get("Env") or [])
    changes = [
        f"ENV {VISIBLE_DEVICES}={json.dumps(env.get(VISIBLE_DEVICES, ''))}",
        f"USER {config.get('User') or 'root'}",
        f"ENTRYPOINT {json.dumps(config.get('Entrypoint') or ['python3'])}",
        f"CMD {json.dumps(config.get('Cmd') or [])}",
        *(f'LABEL {label}=""' for label in labels),
    ]
    return container.commit(*name.split(":"), changes="\n".join(changes))
