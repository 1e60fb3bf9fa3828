"""Read from a pod's status why it does not run yet, or no longer does."""

from typing import Any

from twinrun.errors import BadInput, NodeFault, NodeUnfit

STARTING = "its pod to start"

_FAILING = ("ErrImage", "ImagePull", "CreateContainer", "RunContainer")


def waiting_for(pod: dict[str, Any]) -> str | None:
    """Raises NodeFault for a pod that has ended or is being taken away."""
    status, name = pod["status"], pod["metadata"]["name"]
    conditions = {each["type"]: each for each in status.get("conditions", [])}
    if (disruption := conditions.get("DisruptionTarget", {})).get("status") == "True":
        raise NodeFault(f"Kubernetes took the pod {name} away: {_told(disruption)}.")
    if "deletionTimestamp" in pod["metadata"]:
        raise NodeFault(f"The pod {name} was deleted.")
    if status["phase"] != "Pending" and status.get("reason"):
        raise NodeFault(f"Kubernetes ended the pod {name}: {_told(status)}.")
    if (scheduled := conditions.get("PodScheduled", {})).get("status") == "False":
        if (said := _told(scheduled)).count("persistentvolumeclaim") and "not found" in said:
            raise NodeUnfit(
                f"{said.partition(' not found')[0]} not found. Create that claim, or set `volume`."
            )
        return f"a node ({said.partition('. preemption')[0]})"
    containers = status.get("containerStatuses", [])
    for container in containers:
        _require_life(container, name)
    if not (containers and all("running" in container["state"] for container in containers)):
        return STARTING
    if (ready := conditions.get("Ready", {})).get("status") == "False" and not ready.get("reason"):
        raise NodeFault(f"The node {pod['spec']['nodeName']} is lost, and the pod {name} with it.")
    return None


def failing(pod: dict[str, Any]) -> str | None:
    """Why a container cannot be made. Kubernetes goes on trying for ever."""
    for container in pod["status"].get("containerStatuses", []):
        if (waiting := container["state"].get("waiting", {})).get("reason", "").startswith(_FAILING):
            return f"The image {container['image']} cannot be started: {_told(waiting)}."
    return None


def _require_life(container: dict[str, Any], pod: str) -> None:
    image, state = container["image"], container["state"]
    if state.get("waiting", {}).get("reason") == "InvalidImageName":
        raise BadInput(f"{image} is not the name of an image.")
    if ended := state.get("terminated"):
        if "executable file not found" in ended.get("message", ""):
            raise BadInput(f"The image {image} has no python3, and so no vLLM.")
        raise NodeFault(f"The container {container['name']} of the pod {pod} has ended: {_told(ended)}.")


def _told(state: dict[str, Any]) -> str:
    return " ".join(": ".join(filter(None, [state.get("reason"), state.get("message")])).split()).rstrip(".")
