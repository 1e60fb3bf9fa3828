"""twinrun's containers on a node. Each runs one job of the agent and is then removed."""

import io
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import docker
from docker.errors import APIError, NotFound
from docker.models.containers import Container
from docker.models.images import Image

from twinrun.runtimes import jobs, layout
from twinrun.runtimes.base import Event
from twinrun.runtimes.docker.engines import ANSWER_TIMEOUT_S, connect, engine_faults
from twinrun.runtimes.docker.nodes import Node
from twinrun.runtimes.interrupts import uninterrupted
from twinrun.runtimes.provider import Started

LABEL = "twinrun.run"
OWNER_LABEL = "twinrun.owner"

# Killing a server and deleting its layer takes longer than a listing.
_REMOVE_TIMEOUT_S = 120
# NGC's entry point turns on CUDA forward compatibility, and then becomes the command that it is given.
_NGC_ENTRY_POINT = "nvidia_entrypoint.sh"


def containers_on(node: Node) -> list[Started]:
    """Running or not."""
    with closing(connect(node, ANSWER_TIMEOUT_S)) as engine, engine_faults("list its containers"):
        found = engine.api.containers(all=True, filters={"label": LABEL})
    # A committed image has the labels too, but empty, and so has whatever somebody else starts from it.
    return [
        Started(each["Id"], each["Labels"][LABEL], each["Labels"].get(OWNER_LABEL, ""))
        for each in found
        if each["Labels"][LABEL]
    ]


def remove_container(node: Node, id: str) -> None:
    """One that is gone already is no fault."""
    with closing(connect(node, _REMOVE_TIMEOUT_S)) as engine:
        _remove(engine.containers.prepare_model({"Id": id}))


def preamble(image: Image) -> list[str]:
    """What has to stay of the image's entry point. Others, such as `vllm serve`, run no command of ours."""
    words: list[str] = image.attrs["Config"].get("Entrypoint") or []
    ends = (index + 1 for index, word in enumerate(words) if word.endswith(_NGC_ENTRY_POINT))
    kept = words[: next(ends, 0)]
    # A shell would keep our command from the script.
    return kept[-1].split()[-1:] if "-c" in kept else kept


@contextmanager
def job_container(
    engine: docker.DockerClient,
    labels: dict[str, str],
    image: str,
    job: jobs.Job,
    *,
    through: Sequence[str] = (),
    open_to_all: Sequence[str] = (),
    **options: Any,
) -> Iterator[Container]:
    """A started container. Images disagree on their entry point, so it is always set."""
    with ExitStack() as stack:
        with uninterrupted():
            container = engine.containers.create(
                image,
                entrypoint=[*through, "python3"],
                command=[f"/{jobs.FOLDER}/{jobs.AGENT}"],
                labels=labels,
                log_config=docker.types.LogConfig(type="json-file"),
                **options,
            )
            stack.callback(_remove, container)
        container.put_archive("/", _archive(job, [layout.PRIVATE, *open_to_all]))
        container.start()
        yield container


def add_to_job(container: Container, files: jobs.Job) -> None:
    container.put_archive("/", _archive(files, []))


def events_of(container: Container) -> list[Event]:
    return jobs.read_events(job_file(container, jobs.EVENTS))


def job_file(container: Container, name: str) -> bytes:
    chunks, _ = container.get_archive(f"/{jobs.FOLDER}/{name}")
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
        file = archive.extractfile(name)
        return file.read() if file else b""


def _remove(container: Container) -> None:
    with uninterrupted(), engine_faults(f"remove the container {container.short_id}"), suppress(NotFound):
        try:
            container.remove(force=True, v=True)
        except APIError as error:
            if "already in progress" not in str(error):
                raise


def _archive(job: jobs.Job, open_to_all: Sequence[str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path in open_to_all:
            folder = tarfile.TarInfo(path.lstrip("/"))
            folder.type, folder.mode = tarfile.DIRTYPE, 0o777
            archive.addfile(folder)
        for name, data in job.items():
            entry = tarfile.TarInfo(f"{jobs.FOLDER}/{name}")
            # The image's user need not be root.
            entry.size, entry.mode = len(data), 0o666 if name == jobs.EVENTS else 0o644
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()
