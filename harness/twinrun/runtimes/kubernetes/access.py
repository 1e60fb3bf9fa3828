"""What `twinrun doctor` finds out about a cluster. It starts no pod."""

from collections.abc import Iterator
from functools import partial

from twinrun.runtimes.base import Needs
from twinrun.runtimes.checks import Check, tried
from twinrun.runtimes.kubernetes.api import BATCH, CORE, Cluster
from twinrun.runtimes.kubernetes.manifests import Manifests

PERMISSIONS = {
    ("batch", "jobs"): ("create", "get", "list", "delete"),
    ("", "pods"): ("list",),
    # Over a WebSocket, older releases ask for `get` and newer ones for both.
    ("", "pods/exec"): ("create", "get"),
    ("", "events"): ("list",),
    ("", "persistentvolumeclaims"): ("get",),
}
"""All that twinrun needs, within its namespace."""


def examine(cluster: Cluster) -> Iterator[Check]:
    yield (access := _access(cluster))
    if access.status == "ok":
        yield tried("volume", partial(_volume, cluster))
        yield tried("job", partial(_job, cluster))


def _access(cluster: Cluster) -> Check:
    missing = [
        f"{verb} {resource}"
        for (group, resource), verbs in PERMISSIONS.items()
        for verb in verbs
        if not _may(cluster, verb, group, resource)
    ]
    if missing:
        detail = f"In the namespace {cluster.namespace}, twinrun may not {', '.join(missing)}. Grant that."
        return Check(name="access", status="failed", detail=detail)
    return Check(name="access", detail=f"It has every permission in the namespace {cluster.namespace}.")


def _may(cluster: Cluster, verb: str, group: str, resource: str) -> bool:
    kind, _, part = resource.partition("/")
    asked = {
        "namespace": cluster.namespace,
        "verb": verb,
        "group": group,
        "resource": kind,
        "subresource": part,
    }
    review = {"kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": asked}}
    reply = cluster.call(
        "POST", "authorization.k8s.io/v1", "selfsubjectaccessreviews", anywhere=True, json=review
    )
    return bool(reply["status"]["allowed"])


def _volume(cluster: Cluster) -> Check:
    name = cluster.settings.volume
    if (claim := cluster.call("GET", CORE, f"persistentvolumeclaims/{name}")) is None:
        return Check(
            name="volume", status="failed", detail=f"There is no claim {name}. Create it, or set `volume`."
        )
    if "ReadWriteMany" not in claim["spec"]["accessModes"]:
        detail = f"The claim {name} is not ReadWriteMany, so runs on two nodes at once wait for each other."
        return Check(name="volume", status="warning", detail=detail)
    return Check(name="volume", detail=f"The claim {name} is {claim['status']['phase'].lower()}.")


def _job(cluster: Cluster) -> Check:
    needs = Needs(gpus=1 if cluster.settings.gpu_resource else 0)
    manifest = Manifests(cluster.settings, "doctor", "").arms("image", "image", needs, None)
    cluster.call("POST", BATCH, "jobs", json=manifest, params={"dryRun": "All", "fieldValidation": "Strict"})
    return Check(name="job", detail="Kubernetes would accept a job with these settings.")
