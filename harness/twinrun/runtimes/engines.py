"""A connection to a node's Docker engine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException

from twinrun.errors import BadInput, NodeFault
from twinrun.nodes import LOCAL, Node

ANSWER_TIMEOUT_S = 20
# Storage drivers without a native diff walk a whole image to commit a container.
_WORK_TIMEOUT_S = 900


def connect(node: Node = LOCAL, timeout: int = _WORK_TIMEOUT_S) -> docker.DockerClient:
    """Whatever `timeout` later requests get, an engine that does not answer at all is given up soon."""
    engine = docker.DockerClient(node.url) if node.url else _this_machine()
    engine.api.timeout = timeout
    return engine


@contextmanager
def engine_faults(doing: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
        said = error.explanation if isinstance(error, APIError) else error
        raise NodeFault(f"The Docker engine could not {doing}: {said}") from error


def _this_machine() -> docker.DockerClient:
    host = os.environ.get("DOCKER_HOST", "")
    if urlsplit(host).hostname not in (None, "localhost", "127.0.0.1", "::1"):
        raise BadInput(
            f"DOCKER_HOST names another machine ({urlsplit(host).hostname}), but checkpoints and ports "
            "would be this one's. Describe that machine in the setting `nodes`."
        )
    try:
        return docker.from_env(timeout=ANSWER_TIMEOUT_S)
    except DockerException as error:
        why = "may not use the Docker socket" if "PermissionError" in str(error) else "found no Docker engine"
        raise NodeFault(
            f"twinrun {why} at {host or 'the default address'}. "
            "Check that `docker ps` works, or test an installed vLLM with `--runtime process`."
        ) from error
