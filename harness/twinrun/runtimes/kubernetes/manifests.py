"""The jobs that twinrun submits. Their containers only wait, and are given their work by `exec`.

The container `arm` runs the image on trial, and can write to nothing that lasts. The container `clerk`
runs stock's image, and alone may write to the volume.
"""

import math
import secrets
from functools import cached_property
from typing import Any

import yaml

from twinrun.errors import BadInput
from twinrun.files.text import MIB, read_text, typed_path
from twinrun.runtimes import jobs, layout
from twinrun.runtimes.base import Needs
from twinrun.runtimes.kubernetes.settings import KubernetesSettings

ARM, CLERK = "arm", "clerk"
RUN_LABEL, OWNER_ANNOTATION = "twinrun.run", "twinrun.owner"
VOLUME = "/models"
SHELVES = f"{VOLUME}/twinrun-shelves"

Manifest = dict[str, Any]

# It reaps orphans, and ends when it is told to or hears nothing.
_KEEPER = """# twinrun-keeper
import signal, sys
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
heard = {signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
while (got := signal.sigtimedwait(heard, int(sys.argv[1]))) and got.si_signo == signal.SIGUSR1:
    pass
"""
_SMALL = {"requests": {"cpu": "100m", "memory": "256Mi"}}
# Long enough for twinrun to read why a job has ended.
_KEPT_S = 30


class Manifests:
    def __init__(self, settings: KubernetesSettings, run_id: str, owner: str) -> None:
        self._settings = settings
        self._marks = {"labels": {RUN_LABEL: run_id}, "annotations": {OWNER_ANNOTATION: owner}}
        self._prefix = f"twinrun-{run_id}"

    @cached_property
    def _template(self) -> Manifest:
        return template_of(self._settings)

    def survey(self, image: str, *, pull: bool = False) -> Manifest:
        """For looking into an image."""
        arm = self._container(ARM, image, volume=False) | {"resources": _SMALL}
        return self._job([arm | ({"imagePullPolicy": "Always"} if pull else {})], volume=False)

    def desk(self, image: str) -> Manifest:
        """For work on the volume."""
        return self._job([self._container(CLERK, image)])

    def arms(self, image: str, trusted: str, needs: Needs, node: str | None) -> Manifest:
        """`node` is where the target has run so far."""
        settings, arm = self._settings, self._container(ARM, image, gpus=needs.gpus)
        job = self._job([arm, self._container(CLERK, trusted)])
        _add_affinity(job["spec"]["template"]["spec"], needs, node)
        queue = {settings.queue_label: settings.queue} if settings.queue else {}
        return dict(merged(job, {"metadata": {"labels": queue}}))

    def _job(self, containers: list[Manifest], *, volume: bool = True) -> Manifest:
        settings = self._settings
        volumes = [{"name": f"twinrun-{name}", "emptyDir": {}} for name in ("job", "arm-tmp", "clerk-tmp")]
        volumes.append({"name": "twinrun-shm", "emptyDir": {"medium": "Memory"}})
        if volume:
            volumes.append(
                {"name": "twinrun-volume", "persistentVolumeClaim": {"claimName": settings.volume}}
            )
        spec = {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": math.ceil(settings.deadline_hours * 3600),
            "terminationGracePeriodSeconds": 5,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            # Between starts every process that the container can see is killed.
            "hostPID": False,
            "shareProcessNamespace": False,
            "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
            "nodeSelector": settings.node_selector,
            "tolerations": settings.tolerations,
            "volumes": volumes,
        }
        pod = merged(self._template, {"metadata": self._marks, "spec": spec})
        others = [each for each in pod["spec"].get("containers", []) if each.get("name") not in (ARM, CLERK)]
        pod["spec"]["containers"] = [*containers, *others]
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": f"{self._prefix}-{secrets.token_hex(3)}", **self._marks},
            "spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": _KEPT_S, "template": pod},
        }

    def _container(self, name: str, image: str, *, gpus: int = 0, volume: bool = True) -> Manifest:
        settings, shown = self._settings, {"name": "twinrun-volume", "readOnly": name == ARM}
        mounts: list[Manifest] = [
            {"name": "twinrun-job", "mountPath": f"/{jobs.FOLDER}"},
            {"name": f"twinrun-{name}-tmp", "mountPath": "/tmp"},
        ]
        if name == ARM:
            mounts.append({"name": "twinrun-shm", "mountPath": "/dev/shm"})
        if volume:
            hub = {"mountPath": layout.HUB_CACHE, "subPath": settings.hub_cache}
            mounts += [shown | {"mountPath": VOLUME}, shown | hub]
        ours = {
            "name": name,
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["python3", "-I", "-S", "-c", _KEEPER, str(settings.patience_seconds)],
            "volumeMounts": mounts,
            "securityContext": {"readOnlyRootFilesystem": True, "allowPrivilegeEscalation": False},
        }
        if gpus:
            ours["resources"] = {"limits": {settings.gpu_resource: gpus}}
        else:
            # Images ask for every GPU by this variable, and on many nodes they get them.
            ours["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
        theirs = self._template.get("spec", {}).get("containers", [])
        given: Manifest = next((each for each in theirs if each.get("name") == name), {})
        return dict(merged(merged({"resources": _SMALL} if name == CLERK else {}, given), ours))


def template_of(settings: KubernetesSettings) -> Manifest:
    if (path := settings.pod_template) is None:
        return {}
    try:
        found = yaml.safe_load(read_text(typed_path(path), limit=MIB)) or {}
    except yaml.YAMLError as error:
        raise BadInput(f"{path} is not YAML text: {' '.join(str(error).split())}.") from error
    parts = found if isinstance(found, dict) else {"": None}
    containers = isinstance(spec := parts.get("spec", {}), dict) and spec.get("containers", [])
    if not (
        set(parts) <= {"apiVersion", "kind", "metadata", "spec"}
        and isinstance(containers, list)
        and all(isinstance(each, dict) for each in containers)
    ):
        raise BadInput(f"{path} must describe a pod, with `metadata` and `spec` at its top.")
    return {key: parts[key] for key in ("metadata", "spec") if key in parts}


def merged(theirs: Any, ours: Any) -> Any:
    """Tables are joined, and so are lists. Of two single values ours stands."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        return theirs | {key: merged(theirs.get(key), value) for key, value in ours.items()}
    if isinstance(theirs, list) and isinstance(ours, list) and all(isinstance(x, dict) for x in ours):
        return theirs + ours
    return ours


def _add_affinity(spec: Manifest, needs: Needs, node: str | None) -> None:
    """By the labels of NVIDIA's feature discovery. A node without them may still turn out to be fit."""
    least = {
        "nvidia.com/gpu.compute.major": int(needs.compute_capability or 0),
        "nvidia.com/gpu.memory": int(0.97 * 1024 * (needs.memory_gib or 0)),
    }
    wanted = [
        {"key": key, "operator": "Gt", "values": [str(value - 1)]} for key, value in least.items() if value
    ]
    required, preferred = (
        f"{how}DuringSchedulingIgnoredDuringExecution" for how in ("required", "preferred")
    )
    affinity = dict(spec.get("affinity", {}).get("nodeAffinity", {}))
    if wanted and needs.gpus:
        unlabelled = [{"key": each["key"], "operator": "DoesNotExist"} for each in wanted]
        # Any one term will do, so ours must be part of each of the template's.
        terms = affinity.get(required, {}).get("nodeSelectorTerms") or [{}]
        both = [merged(term, {"matchExpressions": each}) for term in terms for each in (wanted, unlabelled)]
        affinity[required] = {"nodeSelectorTerms": both}
    if node:
        same = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        affinity[preferred] = [*affinity.get(preferred, []), {"weight": 100, "preference": same}]
    if affinity:
        spec["affinity"] = {**spec.get("affinity", {}), "nodeAffinity": affinity}
