"""Docker images that need no registry."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import docker
import requests
from docker.errors import DockerException, ImageNotFound

from twinrun.errors import NodeFault
from twinrun.local import host
from twinrun.local.archives import Files, tar_stream
from twinrun.local.cache import recipe_hash


def python_image(engine: docker.DockerClient) -> str:
    """The tag of an image that holds this machine's Python, its standard library and a shell."""
    root = host.python_root()
    tag = f"twinrun-local/python:{_root_hash(root)}"
    with _engine_faults(tag):
        if not _exists(engine, tag):
            _import(engine, tag, root)
    return tag


def _root_hash(root: Files) -> str:
    sizes = {
        name: content.stat().st_size if isinstance(content, Path) else content
        for name, content in root.items()
        # Python adds bytecode to its library as it runs.
        if not name.endswith(".pyc")
    }
    return recipe_hash(sorted(sizes.items()), host.python_env())


def _exists(engine: docker.DockerClient, tag: str) -> bool:
    try:
        engine.images.get(tag)
    except ImageNotFound:
        return False
    return True


def _import(engine: docker.DockerClient, tag: str, files: Files) -> None:
    repository, version = tag.split(":")
    changes = [f'ENV {name}="{value}"' for name, value in host.python_env().items()]
    reply = engine.api.import_image_from_data(
        tar_stream(files), repository, version, changes=[*changes, 'CMD ["python3"]']
    )
    # An import that fails midway still answers HTTP 200.
    if not _exists(engine, tag):
        raise DockerException(reply)


@contextmanager
def _engine_faults(name: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, requests.RequestException) as error:
        raise NodeFault(
            f"The Docker engine could not build {name}: {error}. Check that it runs and has disk space."
        ) from error
