"""The Docker engine, and containers that run one job of the agent and are then removed."""

import io
import os
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import docker
import requests
from docker.errors import APIError, DockerException, NotFound
from docker.models.containers import Container

from twinrun.errors import BadInput, NodeFault
from twinrun.runtimes import jobs
from twinrun.runtimes.base import Event
from twinrun.runtimes.interrupts import uninterrupted

LABEL = "twinrun.run"

_JOB_FOLDER = "twinrun-job"
# Storage drivers without a native diff walk a whole image to commit a container.
_ENGINE_TIMEOUT_S = 900


def connect() -> docker.DockerClient:
    host = os.environ.get("DOCKER_HOST", "")
    if urlsplit(host).hostname not in (None, "localhost", "127.0.0.1", "::1"):
        raise BadInput(
            f"DOCKER_HOST names another machine ({host}), but checkpoints and ports are this one's. "
            "Run twinrun on that machine."
        )
    try:
        return docker.from_env(timeout=_ENGINE_TIMEOUT_S)
    except DockerException as error:
        why = "may not use the Docker socket" if "PermissionError" in str(error) else "found no Docker engine"
        raise NodeFault(
            f"twinrun {why} at {host or 'the default address'}. "
            "Check that `docker ps` works, or test an installed vLLM with `--runtime process`."
        ) from error


@contextmanager
def engine_faults(doing: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, requests.RequestException) as error:
        said = error.explanation if isinstance(error, APIError) else error
        raise NodeFault(f"The Docker engine could not {doing}: {said}") from error


@contextmanager
def job_container(
    engine: docker.DockerClient, run_id: str, image: str, job: jobs.Job, **options: Any
) -> Iterator[Container]:
    """A started container. Images disagree on their entry point, so it is always set."""
    with ExitStack() as stack:
        with uninterrupted():
            container = engine.containers.create(
                image,
                entrypoint=["python3"],
                command=[f"/{_JOB_FOLDER}/{jobs.AGENT}"],
                labels={LABEL: run_id},
                log_config=docker.types.LogConfig(type="json-file"),
                **options,
            )
            stack.callback(_remove, container)
        container.put_archive("/", _archive(job))
        container.start()
        yield container


def events_of(container: Container) -> list[Event]:
    chunks, _ = container.get_archive(f"/{_JOB_FOLDER}/{jobs.EVENTS}")
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
        file = archive.extractfile(jobs.EVENTS)
        return jobs.read_events(file.read() if file else b"")


def _remove(container: Container) -> None:
    with uninterrupted(), engine_faults(f"remove the container {container.short_id}"), suppress(NotFound):
        try:
            container.remove(force=True, v=True)
        except APIError as error:
            if "already in progress" not in str(error):
                raise


def _archive(job: jobs.Job) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in job.items():
            entry = tarfile.TarInfo(f"{_JOB_FOLDER}/{name}")
            # The image's user need not be root.
            entry.size, entry.mode = len(data), 0o666 if name == jobs.EVENTS else 0o644
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()
