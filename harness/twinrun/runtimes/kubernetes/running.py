"""One start in a pod: its tunnel, its log and its end."""

import asyncio
import base64
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from twinrun import redaction
from twinrun.errors import NodeFault
from twinrun.runtimes import jobs
from twinrun.runtimes.base import Event, Launch
from twinrun.runtimes.inside.channels import GREETING
from twinrun.runtimes.interrupts import uninterrupted
from twinrun.runtimes.kubernetes.api import ANSWER_TIMEOUT_S
from twinrun.runtimes.kubernetes.manifests import ARM, CLERK, SHELVES
from twinrun.runtimes.kubernetes.pods import ERRAND_TIMEOUT_S, Pod
from twinrun.runtimes.logs import Log
from twinrun.runtimes.sealed import SealedImages
from twinrun.runtimes.tunnel import Tunnel

_ADDRESS = ("127.0.0.1", 8000)
_OWN_SHELF = f"/{jobs.FOLDER}/shelf"
_LOOK_S = 15


@contextmanager
def running(pod: Pod, launch: Launch, images: SealedImages, checkpoint: str) -> Iterator["RunningArm"]:
    """Stock records in a folder of its own, which the clerk then puts on the volume."""
    api_key, began = redaction.new_key(), time.monotonic()
    shelf = f"{SHELVES}/{launch.shelf.name}" if launch.shelf else ""
    records = bool(launch.shelf and launch.shelf.writable)
    job, command = images.start(launch, checkpoint, _ADDRESS, api_key, _OWN_SHELF if records else shelf)
    sizes = {name: len(data) for name, data in job.items()}
    secrets = redaction.secrets_in({**launch.passed_on, **launch.env}, launch.args)
    with ExitStack() as stack:
        log = stack.enter_context(closing(Log(launch.log, {api_key, *secrets})))
        copied = [shelf, _OWN_SHELF] if records else None
        pod.errand(ARM, "launch", job.values(), sizes=sizes, command=command, shelf=copied)
        arm = RunningArm(pod, log, api_key)
        stack.callback(arm.stop)
        yield arm
    if records:
        pod.errand(CLERK, "shelve", source=_OWN_SHELF, shelf=shelf, age_s=time.monotonic() - began)


class RunningArm:
    def __init__(self, pod: Pod, log: Log, api_key: str) -> None:
        self._pod, self._log, self.api_key = pod, log, api_key
        self._tunnel = _ThroughTheApi(pod)
        self.url = self._tunnel.url
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._offset, self._events = 0, b""
        self._code: int | None = None
        self._fault: NodeFault | None = None
        threading.Thread(target=self._follow, daemon=True).start()

    def exit_code(self) -> int | None:
        # Requests that the tunnel lost would count against the server.
        if self._tunnel.was_cut and not self._fault:
            self._look()
            self._fault = NodeFault(f"The connection to the pod {self._pod.name} was cut.")
        if self._fault:
            raise self._fault
        return self._code

    def log(self) -> str:
        self._look()
        if self._log.is_cut and self._code is not None:
            raise NodeFault(
                f"The disk of {self._log.path} is full, so the log may lack why the server ended."
            )
        return self._log.read().decode(errors="replace")

    def events(self) -> list[Event]:
        if self._fault:
            raise self._fault
        known = self._events
        self._events = known + base64.b64decode(self._pod.errand(ARM, "events", offset=len(known)))
        return jobs.read_events(self._events)

    def stop(self) -> None:
        """If this fails, so does the next start in this pod, which begins with the same."""
        with uninterrupted():
            self._stopped.set()
            self._tunnel.close()
            with suppress(NodeFault):
                self._pod.errand(ARM, "stop", timeout=ANSWER_TIMEOUT_S)
                self._look()

    def _follow(self) -> None:
        with suppress(NodeFault):
            while self._code is None and not self._stopped.is_set():
                self._look(_LOOK_S)

    def _look(self, wait_s: float = 0) -> None:
        more = True
        while more:
            if self._fault:
                raise self._fault
            offset = self._offset
            try:
                found = self._pod.errand(ARM, "look", timeout=ERRAND_TIMEOUT_S, offset=offset, wait_s=wait_s)
            except NodeFault as error:
                self._fault = None if self._stopped.is_set() else error
                raise
            with self._lock:
                new = base64.b64decode(found["log"])[self._offset - offset :]
                self._log.add(new)
                self._offset += len(new)
                self._code = found["code"] if self._code is None else self._code
            more = found["more"]


class _ThroughTheApi(Tunnel):
    def __init__(self, pod: Pod) -> None:
        self._pod = pod
        super().__init__()

    async def _attach(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        command = self._pod.cluster.command(self._pod.name, ARM, jobs.relay_command(_ADDRESS[1]))
        reader, writer = await asyncio.open_connection(sock=command.stream)
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT_S):
                await reader.readuntil(GREETING)
        except BaseException:
            writer.transport.abort()
            raise
        return reader, writer
