"""One job and its pod, from its submission to its removal."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from twinrun.errors import NodeFault, NodeUnfit
from twinrun.records.gpus import Gpu
from twinrun.runtimes import gpus, jobs
from twinrun.runtimes.base import Build, Event
from twinrun.runtimes.holds import Pulse
from twinrun.runtimes.kubernetes import standing
from twinrun.runtimes.kubernetes.api import ANSWER_TIMEOUT_S, BATCH, CORE, Cluster
from twinrun.runtimes.kubernetes.manifests import ARM, CLERK, OWNER_ANNOTATION, RUN_LABEL, Manifest
from twinrun.runtimes.provider import Started

ERRAND_TIMEOUT_S = 5 * ANSWER_TIMEOUT_S

_ERRAND = ("python3", "-I", "-S", "-c", "import json, sys; exec(json.loads(sys.stdin.buffer.readline()))")
# Kubernetes tries a pull again after ten seconds.
_FAILING_S = 15
_QUIET_START_S = 10
_POLL_S = 0.5


class Pod:
    """A `Hold`."""

    def __init__(
        self, cluster: Cluster, manifest: Manifest, suits: Callable[[Build], bool] = lambda _: True
    ) -> None:
        self.cluster, self.job, self.suits = cluster, manifest["metadata"]["name"], suits
        self.seen: dict[str, Any] = {}
        """As Kubernetes last described it."""
        containers = manifest["spec"]["template"]["spec"]["containers"]
        self._ours = [each["name"] for each in containers if each["name"] in (ARM, CLERK)]
        limits = containers[0].get("resources", {}).get("limits", {})
        self._gpus = int(limits.get(cluster.settings.gpu_resource, 0))
        self._began, self._failing_since = time.monotonic(), 0.0
        cluster.call("POST", BATCH, "jobs", json=manifest)
        self._pulse = Pulse(self._beat, cluster.settings.patience_seconds)

    @property
    def name(self) -> str:
        return str(self.seen["metadata"]["name"])

    @property
    def node(self) -> str | None:
        return self.seen["spec"].get("nodeName") if self.seen else None

    def waiting_for(self) -> str | None:
        pods = self.cluster.call("GET", CORE, "pods", params={"labelSelector": f"job-name={self.job}"})[
            "items"
        ]
        if not pods:
            return self._without_a_pod()
        self.seen = pods[0]
        if (reason := standing.waiting_for(self.seen)) != standing.STARTING:
            return reason
        if failing := standing.failing(self.seen):
            self._failing_since = self._failing_since or time.monotonic()
            if time.monotonic() - self._failing_since > _FAILING_S:
                raise NodeUnfit(f"{failing} Check its name, and `pull_secrets`.")
        return reason + self._last_event(self.name)

    def wait(self, say: Callable[[str], None]) -> None:
        told = {standing.STARTING}
        while (reason := self.waiting_for()) is not None:
            if reason not in told:
                say(f"The job {self.job} is waiting for {reason}")
                told.add(reason)
            time.sleep(_POLL_S)

    def gpus(self) -> list[Gpu]:
        query = jobs.query("command", {"words": gpus.QUERY, "timeout": gpus.QUERY_TIMEOUT_S})
        reply = jobs.answer(self.finished(ARM, query))
        found = gpus.read_reply(reply["code"], reply["out"], reply["err"]) if reply else []
        if len(found) > self._gpus:
            raise NodeFault(
                f"The pod {self.name} asked for {self._gpus} GPU(s) and sees {len(found)}, so it cannot tell "
                "which are its own. It must not be privileged."
            )
        return found

    def finished(self, container: str, job: jobs.Job, env: Mapping[str, str] = {}) -> list[Event]:
        """It may take as long as a download does."""
        sizes = {name: len(data) for name, data in job.items()}
        events = self.errand(container, "job", job.values(), timeout=None, sizes=sizes, env=dict(env))
        return jobs.read_events(events.encode())

    def errand(
        self,
        container: str,
        do: str,
        data: Iterable[bytes] = (),
        timeout: float | None = ERRAND_TIMEOUT_S,
        **given: object,
    ) -> Any:
        """`do` names a function of `inside/errands.py`."""
        command, reply = self.cluster.command(self.name, container, _ERRAND), b""
        with command.stream as stream, suppress(OSError):
            stream.settimeout(timeout)
            with suppress(BrokenPipeError):
                for chunk in chain([_errands(), json.dumps({"do": do, **given}).encode() + b"\n"], data):
                    stream.sendall(chunk)
            with stream.makefile("rb") as output:
                reply = output.readline()
        with suppress(ValueError, KeyError):
            return json.loads(reply)["answer"]
        # That the pod has gone is the better explanation.
        self.waiting_for()
        trouble = "it does not answer"
        with suppress(TimeoutError):
            trouble = command.trouble.result(ANSWER_TIMEOUT_S) or trouble
        with suppress(ValueError, KeyError):
            trouble = json.loads(reply)["trouble"]
        raise NodeFault(f"twinrun cannot work in the pod {self.name}: {trouble}.")

    def close(self) -> None:
        self._pulse.stop()
        remove(self.cluster, self.job)

    def abandon(self) -> None:
        """For one that holds nothing that the next needs. What is left is swept."""
        self._pulse.stop()
        with suppress(NodeFault):
            self.cluster.call("DELETE", BATCH, f"jobs/{self.job}", json={"propagationPolicy": "Background"})

    def _without_a_pod(self) -> str:
        job = self.cluster.call("GET", BATCH, f"jobs/{self.job}")
        if self.seen:
            raise NodeFault(f"The pod {self.name} was deleted.")
        if job is None or "deletionTimestamp" in job["metadata"] or job["status"].get("failed"):
            raise NodeFault(f"The job {self.job} was ended before it had begun.")
        if job["spec"].get("suspend"):
            return "its queue to admit it"
        return standing.STARTING + self._last_event(self.job)

    def _last_event(self, name: str) -> str:
        """Only an event tells of a pull, a spent quota or a volume that does not mount."""
        if time.monotonic() - self._began > _QUIET_START_S:
            with suppress(NodeFault):
                params = {"fieldSelector": f"involvedObject.name={name}"}
                events = self.cluster.call("GET", CORE, "events", params=params)["items"]
                telling = [each for each in events if each["reason"].startswith(("Failed", "Pulling"))]
                if telling := [each for each in telling if each["reason"] != "FailedScheduling"]:
                    return f" ({max(telling, key=lambda each: each['lastTimestamp'] or '')['message']})"
        return ""

    def _beat(self) -> None:
        """One container may run while the other's image is still being pulled."""
        for container in self._ours if self.node else ():
            with suppress(NodeFault):
                self.errand(container, "beat", timeout=ANSWER_TIMEOUT_S)


def started(cluster: Cluster) -> list[Started]:
    found = cluster.call("GET", BATCH, "jobs", params={"labelSelector": RUN_LABEL})["items"]
    return [
        Started(job["name"], job["labels"][RUN_LABEL], job.get("annotations", {}).get(OWNER_ANNOTATION, ""))
        for job in (each["metadata"] for each in found)
    ]


def remove(cluster: Cluster, job: str) -> None:
    deadline = time.monotonic() + ANSWER_TIMEOUT_S
    cluster.call("DELETE", BATCH, f"jobs/{job}", json={"propagationPolicy": "Background"})
    # A pod that has ended holds no GPU, even if it is still listed.
    left = {
        "labelSelector": f"job-name={job}",
        "fieldSelector": "status.phase!=Succeeded,status.phase!=Failed",
    }
    while cluster.call("GET", CORE, "pods", params=left)["items"]:
        if time.monotonic() > deadline:
            raise NodeFault(f"The pod of the job {job} does not end. Its node may be lost.")
        time.sleep(_POLL_S)


@cache
def _errands() -> bytes:
    return json.dumps((Path(__file__).parent / "inside" / "errands.py").read_text()).encode() + b"\n"
