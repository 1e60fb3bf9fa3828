"""Ask a node about its own disk and GPUs, by way of a short-lived container."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import docker
from docker.errors import APIError
from docker.models.containers import Container
from docker.types import DeviceRequest

from twinrun.errors import BadInput, NodeFault
from twinrun.records.gpus import Gpu
from twinrun.runtimes import gpus, jobs
from twinrun.runtimes.docker import containers
from twinrun.runtimes.docker.engines import engine_faults, is_podman
from twinrun.runtimes.docker.nodes import Node

# Images ask for every GPU by this variable, and where nvidia is the default runtime they get them.
VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"

# What engines say when the NVIDIA Container Toolkit is not installed.
_NO_TOOLKIT = ("could not select device driver", "no known GPU vendor", "unresolvable CDI devices")
_ALL = "all"


@dataclass(frozen=True)
class Queries:
    engine: docker.DockerClient
    node: Node
    labels: dict[str, str]

    def run(self, image: str, do: str, given: Mapping[str, object], **options: Any) -> Any:
        """`do` names a function of `inside/queries.py`. It has no network unless `options` give it one."""
        with engine_faults(f"look at {self.node.label}"):
            return self._answer(image, jobs.query(do, given), options)

    def gpu_options(self, ids: Sequence[str]) -> dict[str, Any]:
        """Those with which a container gets these GPUs and no other."""
        options: dict[str, Any] = {"environment": {VISIBLE_DEVICES: ",".join(ids) or "void"}}
        if not ids or self.node.gpus_by == "variable":
            return options
        # Podman accepts Docker's kind of request, and ignores it.
        if self.node.gpus_by == "cdi" or is_podman(self.engine):
            request = DeviceRequest(driver="cdi", device_ids=[f"nvidia.com/gpu={id}" for id in ids])
            return {"environment": {VISIBLE_DEVICES: "void"}, "device_requests": [request]}
        chosen = {"count": -1} if _ALL in ids else {"device_ids": list(ids)}
        return options | {"device_requests": [DeviceRequest(**chosen, capabilities=[["gpu"]])]}

    def gpus(self, image: str) -> list[Gpu]:
        """The toolkit puts `nvidia-smi` into any container that asks for GPUs."""
        options = self.gpu_options([_ALL])
        options["environment"]["NVIDIA_DRIVER_CAPABILITIES"] = "utility"
        job = jobs.query("command", {"words": gpus.QUERY, "timeout": gpus.QUERY_TIMEOUT_S})
        with engine_faults(f"find the GPUs of {self.node.label}"):
            try:
                reply = self._answer(image, job, options)
            except APIError as error:
                # Whoever asks for CDI has GPUs.
                if self.node.gpus_by != "cdi" and any(sign in str(error.explanation) for sign in _NO_TOOLKIT):
                    return []
                raise
        return gpus.read_reply(reply["code"], reply["out"], reply["err"]) if reply else []

    def require_gpus(self, image: str, given: Sequence[Gpu]) -> None:
        """An engine may accept a request or a variable and ignore it."""
        uuids = [gpu.uuid for gpu in given]
        job = jobs.query("gpus_in_sight", {"timeout": gpus.QUERY_TIMEOUT_S})
        with engine_faults(f"hand over the GPUs of {self.node.label}"):
            seen: list[str] = self._answer(image, job, self.gpu_options(uuids))
        # A declared GPU has no UUID, and neither has a device.
        comparable = all(name.startswith("GPU-") for name in (*seen, *uuids))
        if len(seen) != len(given) or (comparable and set(seen) != set(uuids)):
            raise NodeFault(
                f"An arm on {self.node.label} is to have the GPUs {', '.join(uuids)}, but its container gets "
                f"{', '.join(seen) or 'none'}. Check the NVIDIA Container Toolkit and the node's `gpus_by`."
            )

    def _answer(self, image: str, job: jobs.Job, options: Mapping[str, Any]) -> Any:
        with self.finished(image, image, job, **options) as container:
            return jobs.answer(containers.events_of(container))

    @contextmanager
    def finished(self, image: str, name: str, job: jobs.Job, **options: Any) -> Iterator[Container]:
        """A container that has done its job well."""
        options.setdefault("network_mode", "none")
        # Where nvidia is the default runtime it would put in its driver, and a commit would keep empty files.
        options["environment"] = {VISIBLE_DEVICES: "void", **options.get("environment", {})}
        with ExitStack() as stack:
            try:
                container = stack.enter_context(
                    containers.job_container(self.engine, self.labels, image, job, **options)
                )
            except APIError as error:
                if "executable file not found" in str(error.explanation):
                    raise BadInput(f"The image {name} has no python3, and so no vLLM.") from error
                raise
            if code := container.wait()["StatusCode"]:
                said = container.logs(tail=1).decode(errors="replace").strip()
                said = said or f"its container ended with status {code} and no message, as a killed one does."
                raise NodeFault(f"twinrun cannot work inside {name}: {said}")
            yield container
