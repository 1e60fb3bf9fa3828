"""Check what runs depend on, and say how to mend what is amiss."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx2
from huggingface_hub import constants as hub

from twinrun.errors import BadInput, NodeFault, TwinrunError
from twinrun.files.artifacts import write_atomically
from twinrun.runtimes import checks
from twinrun.runtimes.checks import Check
from twinrun.runtimes.provider import AnyProvider, Say
from twinrun_service.settings import Settings
from twinrun_service.store.database import address, open_database, require_recent_sqlite
from twinrun_service.vetting import doubts, faults

# Logs, samples and audio.
_ROOM_FOR_RESULTS_GIB = 5


def examine(settings: Settings, say: Say) -> list[Check]:
    """Nodes are asked at the same time, so that several dead ones cost one wait."""
    parts: list[Callable[[], Iterable[Check]]] = [partial(_this_machine, settings)]
    # Settings from which no provider can be made are among the faults.
    with suppress(BadInput):
        parts += [partial(_node, node, say) for node in settings.providers()]
    with ThreadPoolExecutor(len(parts)) as pool:
        return [check for found in pool.map(lambda part: list(part()), parts) for check in found]


def _node(node: AnyProvider, say: Say) -> Iterator[Check]:
    try:
        yield from node.checks(say)
    except TwinrunError as error:
        yield Check(name=node.runtime, node=node.name, status="failed", detail=str(error))


def _this_machine(settings: Settings) -> Iterator[Check]:
    yield from (Check(name="settings", status="failed", detail=fault) for fault in faults(settings))
    yield from (Check(name="settings", status="warning", detail=line) for line in doubts(settings))
    yield checks.tried("database", partial(_database, settings))
    yield checks.tried("artifacts", partial(_artifacts, settings))
    yield checks.room(
        "disk", _free(settings.home), _ROOM_FOR_RESULTS_GIB, f"in {settings.home}", "set TWINRUN_HOME"
    )
    yield checks.hub(_why_no_hub())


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


def _why_no_hub() -> str | None:
    if hub.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set"
    try:
        httpx2.head(hub.ENDPOINT, timeout=checks.HUB_TIMEOUT_S)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        return str(error) or "it does not answer"
    return None
