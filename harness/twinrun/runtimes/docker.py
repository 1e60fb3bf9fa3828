"""Arms as containers on this machine's Docker engine."""

import hashlib
import json
import os
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, ImageNotFound, NotFound
from docker.models.containers import Container
from docker.models.images import Image
from docker.types import DeviceRequest, Mount
from huggingface_hub import get_token
from huggingface_hub.constants import HF_HUB_CACHE

from twinrun.checkpoints import files_of
from twinrun.errors import BadInput, NodeFault
from twinrun.gpus import Gpu, find_gpus, wait_until_freed
from twinrun.nodes import LOCAL, Node
from twinrun.runtimes import containers, jobs
from twinrun.runtimes.base import Build, Event, Files, Launch, Running
from twinrun.runtimes.disks import LocalDisk
from twinrun.runtimes.engines import connect, engine_faults
from twinrun.runtimes.images import find_image

_PORT = 8000
_CHECKPOINT = "/checkpoint"
_HUB_CACHE = "/huggingface"
# Tensor parallelism needs a large /dev/shm. A private one cannot hold another arm's leftovers.
_SHARED_MEMORY = "16g"
_KILLED = 137
_LOG_FLUSH_S = 30


class DockerRuntime:
    name = "docker"
    starts_servers = True

    def __init__(
        self, run_id: str, cache: Path, say: Callable[[str], None], *, node: Node = LOCAL, owner: str = ""
    ) -> None:
        self.disk = LocalDisk(cache, say, node)
        self._node = node
        self._labels = {containers.LABEL: run_id, containers.OWNER_LABEL: owner}
        self._cache = cache
        self._say = say
        # A tag such as `nightly` moves, so it is resolved once.
        self._images: dict[str, Image] = {}

    @cached_property
    def _engine(self) -> docker.DockerClient:
        return connect(self._node)

    def close(self) -> None:
        if "_engine" in vars(self):
            self._engine.close()

    def gpus(self) -> list[Gpu]:
        declared = self._node.declared_gpus
        return find_gpus() if declared is None else declared

    def wait_until_freed(self, gpus: Sequence[Gpu]) -> None:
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
        with engine_faults(f"patch the image {stock.name}"):
            try:
                image = self._engine.images.get(f"twinrun-patched:{version}")
            except ImageNotFound:
                self._say(f"Building a patched image of {stock.name}")
                base = self._engine.images.get(str(stock.digest)).attrs["Config"]
                changes = [
                    f"USER {base.get('User') or 'root'}",
                    f"ENTRYPOINT {json.dumps(base.get('Entrypoint') or ['python3'])}",
                    f"CMD {json.dumps(base.get('Cmd') or [])}",
                    *(f'LABEL {label}=""' for label in self._labels),
                ]
                with self._finished_job(stock, job, user="0") as container:
                    image = container.commit("twinrun-patched", version, changes="\n".join(changes))
        return replace(stock, name=f"{stock.name} + patch", digest=image.id, files={**stock.files, **files})

    @contextmanager
    def start(self, launch: Launch) -> Iterator[Running]:
        api_key = secrets.token_urlsafe()
        job = jobs.start(launch, _CHECKPOINT, "0.0.0.0", _PORT)
        options = _options(self._node, launch, api_key)
        with ExitStack() as stack:
            with engine_faults(f"start {launch.build.name}"):
                image = str(launch.build.digest)
                container = stack.enter_context(
                    containers.job_container(self._engine, self._labels, image, job, **options)
                )
                running = _RunningContainer(container, launch.log, api_key)
            stack.callback(running.stop)
            yield running

    @contextmanager
    def _finished_job(self, build: Build, job: jobs.Job, **options: Any) -> Iterator[Container]:
        with ExitStack() as stack:
            try:
                container = stack.enter_context(
                    containers.job_container(
                        self._engine, self._labels, str(build.digest), job, network_mode="none", **options
                    )
                )
            except APIError as error:
                if "executable file not found" in str(error.explanation):
                    raise BadInput(f"The image {build.name} has no python3, and so no vLLM.") from error
                raise
            if container.wait()["StatusCode"]:
                said = container.logs(tail=1).decode(errors="replace").strip()
                raise NodeFault(f"twinrun cannot work inside {build.name}: {said}")
            yield container


class _RunningContainer:
    def __init__(self, container: Container, log: Path, api_key: str) -> None:
        self.api_key = api_key
        self._container = container
        self._log = log
        container.reload()
        published = container.ports.get(f"{_PORT}/tcp") or [{"HostPort": "0"}]
        self.url = f"http://127.0.0.1:{published[0]['HostPort']}"
        log.touch()
        stream = container.logs(stream=True, follow=True)
        self._copier = threading.Thread(target=self._copy, args=[stream], daemon=True)
        self._copier.start()

    def exit_code(self) -> int | None:
        with engine_faults("report on a container"):
            try:
                self._container.reload()
            except NotFound:
                return _KILLED
        state = self._container.attrs["State"]
        if state["Running"]:
            return None
        return _KILLED if state["OOMKilled"] else int(state["ExitCode"])

    def log(self) -> str:
        if self.exit_code() is not None:
            self._copier.join(_LOG_FLUSH_S)
        return self._log.read_text(errors="replace")

    def events(self) -> list[Event]:
        with engine_faults("read from a container"):
            return containers.events_of(self._container)

    def stop(self) -> None:
        # It may have ended by itself. If the engine is at fault, removing the container says so.
        with suppress(NodeFault), engine_faults("stop a container"):
            self._container.kill()
        self._copier.join(_LOG_FLUSH_S)

    def _copy(self, stream: Iterator[bytes]) -> None:
        with self._log.open("ab", buffering=0) as file, suppress(NodeFault), engine_faults("pass on a log"):
            for chunk in stream:
                file.write(chunk)


def _age(name: str, image: Image) -> list[str]:
    if not name.endswith((":nightly", ":latest")):
        return []
    return [f"{name} moves. This machine's copy was built on {image.attrs['Created'][:10]}."]


def _options(node: Node, launch: Launch, api_key: str) -> dict[str, Any]:
    ids = [gpu.uuid for gpu in launch.gpus]
    # Images ask for every GPU by this variable, and where nvidia is the default runtime they get them.
    given = {**launch.env, "NVIDIA_VISIBLE_DEVICES": ",".join(ids) or "void"}
    options: dict[str, Any] = {"shm_size": _SHARED_MEMORY, "environment": given}
    if ids and node.gpus_by == "request":
        options["device_requests"] = [DeviceRequest(device_ids=ids, capabilities=[["gpu"]])]
    if launch.checkpoint is None:
        return options | {"network_mode": "none"}
    # A draft model or a tokenizer that the arguments name is fetched by the server itself.
    hub = Path(HF_HUB_CACHE).absolute()
    hub.mkdir(parents=True, exist_ok=True)
    inherited = {"HF_TOKEN": get_token(), "HF_ENDPOINT": os.environ.get("HF_ENDPOINT")}
    env = {name: value for name, value in inherited.items() if value} | {"HF_HUB_CACHE": _HUB_CACHE}
    return options | {
        "environment": {**env, **given, "VLLM_API_KEY": api_key},
        "mounts": [Mount(_HUB_CACHE, str(hub), "bind"), *_checkpoint_mounts(launch.checkpoint)],
        "ports": {f"{_PORT}/tcp": ("127.0.0.1", None)},
    }


def _checkpoint_mounts(folder: Path) -> list[Mount]:
    """A folder of the hub's cache holds links, which would lead nowhere inside a container."""
    files = files_of(folder)
    places = {_CHECKPOINT: folder}
    if any(file.is_symlink() for file in files):
        places = {f"{_CHECKPOINT}/{file.relative_to(folder)}": file for file in files}
    return [Mount(inside, str(path.resolve()), "bind", read_only=True) for inside, path in places.items()]
