"""Find an image on a node, pull it, and name it so that it cannot move."""

import platform
import re
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import docker
from docker.errors import APIError, ImageNotFound
from docker.models.images import Image
from docker.utils import parse_repository_tag, version_lt

from twinrun import local
from twinrun.errors import BadInput, NodeFault, NodeUnfit, TwinrunError
from twinrun.local.cache import sole_builder
from twinrun.local.images import local_image, python_image
from twinrun.runtimes.docker.engines import connect, engine_faults, is_podman
from twinrun.runtimes.docker.nodes import Node

PATCHED = "twinrun-patched"
_ID = re.compile(r"(sha256:)?[0-9a-f]{64}|sha256:[0-9a-f]+")
# The first API to say where an image in the containerd store came from.
_IDENTITY_API = "1.53"
# Podman has Go's names for them.
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


def find_image(
    engine: docker.DockerClient, node: Node, name: str, cache: Path, say: Callable[[str], None]
) -> Image:
    """The node's copy, which is pulled or built only if there is none."""
    if name.startswith(local.PREFIX):
        return engine.images.get(local_image(name, engine, cache, say))
    return _copy(engine, name) or _pull(engine, node, name, say)


def resolve_image(
    node: Node, name: str, cache: Path, say: Callable[[str], None], *, or_the_copy: bool = True
) -> str:
    """What the name means now: a digest, which any node can pull, or the id of an image built on this one."""
    with closing(connect(node)) as engine, engine_faults(f"resolve the image {name}"):
        if name.startswith(local.PREFIX) or "@" in name:
            find_image(engine, node, name, cache, say)
            return name
        image = _copy(engine, name)
        if image is None:
            image = _pull(engine, node, name, say)
        # An image that was built on the node must not be replaced by a stranger's of the same name.
        elif not _came_from_its_registry(engine, image, name):
            return str(image.id)
        else:
            try:
                image = _pull(engine, node, name, say)
            except TwinrunError:
                if not or_the_copy:
                    raise
                say(f"{name} cannot be pulled, so the copy on {node.label} is used, which may be old")
        return _digest(image, name) or str(image.id)


def tools_image(engine: docker.DockerClient, node: Node, cache: Path, say: Callable[[str], None]) -> str:
    """One in which to ask about the node itself. By default it needs no registry."""
    with engine_faults(f"prepare an image on {node.label}"):
        if node.tools_image:
            return str(find_image(engine, node, node.tools_image, cache, say).id)
        theirs = engine.info()["Architecture"]
        if (platform.system(), platform.machine()) != ("Linux", _MACHINES.get(theirs, theirs)):
            raise NodeFault(
                f"twinrun's own Python cannot run on {node.label}. "
                "Set the node's `tools_image` to any image with python3, such as python:3.12-slim."
            )
        with sole_builder(cache / "tools-image", say):
            return python_image(engine)


def patched_images(node: Node) -> dict[str, datetime]:
    """When each was made, by id. Those that a container has are left out."""
    with closing(connect(node)) as engine, engine_faults("list its images"):
        used = {container["ImageID"] for container in engine.api.containers(all=True)}
        found = engine.api.images(name=PATCHED)
    # One that has been given another name is somebody's own.
    ours = [each for each in found if all(_repository(tag) == PATCHED for tag in each["RepoTags"] or [])]
    # The list cuts the time to whole seconds.
    return {
        each["Id"]: datetime.fromtimestamp(each["Created"] + 1, UTC)
        for each in ours
        if each["Id"] not in used
    }


def remove_image(node: Node, id: str) -> bool:
    """False if it has gone or come into use meanwhile."""
    with closing(connect(node)) as engine, engine_faults("remove an image"):
        try:
            engine.images.remove(id, noprune=True)
        except APIError as error:
            if error.status_code not in (404, 409):
                raise
            return False
    return True


def _copy(engine: docker.DockerClient, name: str) -> Image | None:
    try:
        return engine.images.get(name)
    except ImageNotFound:
        return None
    except APIError as error:
        if error.status_code in (400, 404) or "reference" in str(error.explanation):
            raise BadInput(f"There is no image {name}: {_said(error)}. Check its name and tag.") from error
        raise


def _pull(engine: docker.DockerClient, node: Node, name: str, say: Callable[[str], None]) -> Image:
    if _ID.fullmatch(name):
        raise node.lacking(f"The image {name} is not on {node.label}, and an id cannot be pulled.")
    say(f"Pulling {name}")
    try:
        # The SDK's own `pull` drops the errors that arrive after the reply has begun.
        for event in engine.api.pull(name, stream=True, decode=True):
            if said := event.get("errorDetail", {}).get("message") or event.get("error"):
                raise NodeUnfit(f"Pulling {name} to {node.label} failed: {said}")
        return engine.images.get(name)
    except APIError as error:
        if error.status_code in (400, 404) or "reference" in _said(error):
            raise node.lacking(
                f"There is no image {name}: {_said(error)}. Check its name and tag."
            ) from error
        raise NodeUnfit(
            f"The image {name} is not on {node.label} and cannot be pulled: {_said(error)}. "
            "Check its name, and that the registry can be reached."
        ) from error


def _came_from_its_registry(engine: docker.DockerClient, image: Image, name: str) -> bool:
    digest = _digest(image, name)
    # Podman lists a digest for every name too, and puts those that it builds under `localhost/`.
    if digest is not None and is_podman(engine):
        return not digest.startswith("localhost/")
    # The containerd store, whose ids are digests, lists a digest for every name, even one that was made here.
    if digest is None or not digest.endswith(f"@{image.id}"):
        return digest is not None
    if version_lt(engine.api.api_version, _IDENTITY_API):
        return True
    sources = [pull["Repository"] for pull in (image.attrs.get("Identity") or {}).get("Pull") or []]
    # containerd records a registry without its port.
    wanted, *found = (re.sub(r":\d+/", "/", _repository(each)) for each in (name, *sources))
    return wanted in found


def _repository(name: str) -> str:
    """Without the default registry, as Docker lists it."""
    return re.sub(r"^((index\.)?docker\.io/)?(library/)?", "", parse_repository_tag(name)[0])


def _digest(image: Image, name: str) -> str | None:
    repository = _repository(name)
    digests: list[str] = image.attrs.get("RepoDigests") or []
    return next((digest for digest in digests if _repository(digest) == repository), None)


def _said(error: APIError) -> str:
    return str(error.explanation).rstrip(".")
