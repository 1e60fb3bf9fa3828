"""Check what runs depend on, and say how to mend what is amiss."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Literal

import docker
import httpx2
from huggingface_hub import constants as hub

from twinrun.errors import NodeFault, TwinrunError
from twinrun.files.artifacts import write_atomically
from twinrun.records.gpus import Gpu
from twinrun.records.values import Value
from twinrun.runtimes.docker import containers, mounts
from twinrun.runtimes.docker.engines import connect, engine_faults
from twinrun.runtimes.docker.images import tools_image
from twinrun.runtimes.docker.networks import require_membership
from twinrun.runtimes.docker.nodes import Node
from twinrun.runtimes.docker.queries import Errands
from twinrun.runtimes.gpus import find_gpus
from twinrun_service.settings import Settings
from twinrun_service.store.database import address, open_database, require_recent_sqlite
from twinrun_service.vetting import doubts, faults

_GIB = 1024**3
_HUB_TIMEOUT_S = 10
_FULL_GIB = 1
# Logs, samples and audio; and an unpacked vLLM image or a mid-sized checkpoint.
_ROOM_FOR_RESULTS_GIB = 5
_ROOM_FOR_MODELS_GIB = 50

Say = Callable[[str], None]


class Check(Value):
    name: str
    node: str | None = None
    status: Literal["ok", "warning", "failed"] = "ok"
    """After a warning some runs work. After a failure none does, at least on that node."""
    detail: str
    """What was found and, unless that is well, what to do."""


def examine(settings: Settings, say: Say) -> list[Check]:
    """Nodes are asked at the same time, so that several dead ones cost one wait."""
    parts: list[Callable[[], Iterable[Check]]] = [partial(_this_machine, settings)]
    if settings.runtime == "docker":
        parts += [partial(_node, node, settings.cache, say) for node in settings.nodes]
    with ThreadPoolExecutor(len(parts)) as pool:
        return [check for checks in pool.map(lambda part: list(part()), parts) for check in checks]


def _this_machine(settings: Settings) -> Iterator[Check]:
    yield from (Check(name="settings", status="failed", detail=fault) for fault in faults(settings))
    yield from (Check(name="settings", status="warning", detail=line) for line in doubts(settings))
    yield _tried("database", partial(_database, settings))
    yield _tried("artifacts", partial(_artifacts, settings))
    yield _room(
        "disk", _free(settings.home), _ROOM_FOR_RESULTS_GIB, f"in {settings.home}", "set TWINRUN_HOME"
    )
    yield _hub(_why_no_hub())
    if settings.runtime == "process":
        yield _tried("gpus", lambda: _gpus(find_gpus()))


def _tried(name: str, check: Callable[[], Check]) -> Check:
    try:
        return check()
    except TwinrunError as error:
        return Check(name=name, status="failed", detail=str(error))


def _database(settings: Settings) -> Check:
    try:
        with open_database(settings) as engine:
            require_recent_sqlite(engine)
            place = address(engine)
    except NodeFault as error:
        advice = " Check TWINRUN_DATABASE_URL, and that the server runs." if settings.database_url else ""
        raise NodeFault(f"{str(error).rstrip('.')}.{advice}") from error
    return Check(name="database", detail=f"{place} answers, and its schema is current.")


def _artifacts(settings: Settings) -> Check:
    trial = settings.artifacts_of(f".doctor-{secrets.token_hex(4)}")
    try:
        write_atomically(trial, b"twinrun")
        trial.unlink()
    except OSError as error:
        raise NodeFault(
            f"Cannot write to {trial.parent}: {error.strerror}. Give twinrun's user that folder, "
            "or set TWINRUN_HOME to one that the API and every worker share."
        ) from error
    return Check(name="artifacts", detail=f"{trial.parent} can be written.")


def _free(folder: Path) -> int:
    return shutil.disk_usage(
        next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    ).free


def _room(name: str, free: int, wanted_gib: int, where: str, remedy: str) -> Check:
    found = f"{free / _GIB:.1f} GiB free {where}."
    if free >= wanted_gib * _GIB:
        return Check(name=name, detail=found)
    status: Literal["warning", "failed"] = "failed" if free < _FULL_GIB * _GIB else "warning"
    return Check(name=name, status=status, detail=f"{found} Make room for {wanted_gib} GiB, or {remedy}.")


def _why_no_hub() -> str | None:
    if hub.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set"
    try:
        httpx2.head(hub.ENDPOINT, timeout=_HUB_TIMEOUT_S)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        return str(error) or "it does not answer"
    return None


def _hub(trouble: str | None) -> Check:
    if trouble is None:
        return Check(name="hub", detail="The model hub answers.")
    return Check(
        name="hub",
        status="warning",
        detail=f"The model hub cannot be reached: {trouble.rstrip('.')}. Set HF_ENDPOINT to a mirror, "
        "or give checkpoints as folders and GSM8K as TWINRUN_GSM8K_DIR.",
    )


def _node(node: Node, cache: Path, say: Say) -> Iterator[Check]:
    try:
        with closing(connect(node)) as engine, engine_faults("describe itself"):
            yield Check(
                name="engine", node=node.name, detail=f"Docker {engine.version()['Version']} answers."
            )
            for check in _on_the_node(engine, node, cache, say):
                yield check.model_copy(update={"node": node.name})
    except TwinrunError as error:
        yield Check(name="engine", node=node.name, status="failed", detail=str(error))


def _on_the_node(engine: docker.DockerClient, node: Node, cache: Path, say: Say) -> Iterator[Check]:
    image = tools_image(engine, node, cache, say)
    errands = Errands(engine, node, {containers.LABEL: "doctor"})
    yield _tried("gpus", lambda: _gpus(errands.gpus(image) if node.url else find_gpus(), node.declared_gpus))
    layers, downloads = errands.run(
        image, "free_bytes", {"folders": ["/", mounts.HUB_CACHE]}, volumes=mounts.hub_cache(node)
    )
    yield _room("disk", layers, _ROOM_FOR_MODELS_GIB, "for images", "move the engine's data-root")
    remedy = "set the node's `hub_cache`" if node.url else "set HF_HUB_CACHE"
    yield _room("hub cache", downloads, _ROOM_FOR_MODELS_GIB, "for checkpoints", remedy)
    if node.network:
        yield (network := _tried("network", partial(_network, engine, node.network)))
        if network.status == "failed":
            return
    if node.url and not hub.HF_HUB_OFFLINE:
        asked = {"url": hub.ENDPOINT, "timeout": _HUB_TIMEOUT_S}
        yield _hub(errands.run(image, "reach", asked, network_mode=node.network or "default"))


def _gpus(found: list[Gpu], declared: list[Gpu] | None = None) -> Check:
    if missing := sorted({gpu.index for gpu in declared or []} - {gpu.index for gpu in found}):
        detail = f"GPU {missing[0]} is declared, but nvidia-smi does not show it. Check the node's `gpus`."
        return Check(name="gpus", status="warning", detail=detail)
    if declared == []:
        return Check(name="gpus", detail="It is declared to have none.")
    if not found:
        detail = (
            "None, so only CPU images run. If it has some, install NVIDIA's driver and Container Toolkit."
        )
        return Check(name="gpus", status="warning", detail=detail)
    names = [gpu.name for gpu in declared or found]
    models = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
    return Check(name="gpus", detail=f"{models}, driver {found[0].driver}.")


def _network(engine: docker.DockerClient, name: str) -> Check:
    require_membership(engine, name)
    return Check(name="network", detail=f"This worker is on {name}.")
