"""Calls to a cluster's API, and commands in its pods. The client runs in one thread of its own."""

import asyncio
import json
import os
import socket
import threading
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from twinrun.errors import NodeFault
from twinrun.runtimes.kubernetes.settings import KubernetesSettings

if TYPE_CHECKING:
    from httpx_ws import AsyncWebSocketSession
    from kr8s.asyncio import Api

ANSWER_TIMEOUT_S = 60
CORE, BATCH = "v1", "batch/v1"

_STDIN, _STDOUT, _STDERR, _STATUS = range(4)
_CHUNK_BYTES = 256 * 1024
_Result = TypeVar("_Result")
# `cache` alone lets two threads each make their own, and a client works only on the loop that made it.
_STARTING, _CONNECTING = threading.Lock(), threading.Lock()


class Command(NamedTuple):
    stream: socket.socket
    """Its input and output. Closing it hangs up."""
    trouble: Future[str]
    """Why it ended, or nothing if it went well."""


class Cluster:
    def __init__(self, settings: KubernetesSettings) -> None:
        self.settings = settings

    @property
    def namespace(self) -> str:
        return self.settings.namespace or str(self._api.namespace)

    def call(self, method: str, version: str, path: str, *, anywhere: bool = False, **options: Any) -> Any:
        """None for what is not there. The path lies within the namespace, unless it is `anywhere`."""
        from kr8s import ServerError

        place = {"version": version, "url": path, "namespace": None if anywhere else self.namespace}
        try:
            return _soon(_call(self._api, method, **place, **options)).result()
        except ServerError as error:
            if method != "POST" and error.response is not None and error.response.status_code == 404:
                return None
            raise NodeFault(f"Kubernetes refused: {error}. `twinrun doctor` checks the access.") from error
        except NodeFault:
            raise
        except Exception as error:
            raise NodeFault(f"Kubernetes does not answer: {_said(error)}") from error

    def command(self, pod: str, container: str, words: Sequence[str]) -> Command:
        api, namespace = self._api, self.namespace
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), "true")
        params = {"container": container, "command": list(words), **streams}
        ours, theirs = socket.socketpair()
        return Command(
            ours, _soon(_run(api, theirs, url=f"pods/{pod}/exec", namespace=namespace, params=params))
        )

    @property
    def _api(self) -> "Api":
        with _CONNECTING:
            return _connect(os.environ.get("KUBECONFIG"), self.settings.context)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _soon(work: Coroutine[Any, Any, _Result]) -> Future[_Result]:
    with _STARTING:
        return asyncio.run_coroutine_threadsafe(work, _loop())


@cache
def _connect(kubeconfig: str | None, context: str | None) -> "Api":
    import kr8s.asyncio

    try:
        api = asyncio.wait_for(kr8s.asyncio.api(kubeconfig=kubeconfig, context=context), ANSWER_TIMEOUT_S)
        return _soon(api).result()
    except Exception as error:
        raise NodeFault(
            f"Kubernetes cannot be reached: {_said(error)}. Check `context`, and that `kubectl` works."
        ) from error


async def _call(api: "Api", method: str, **options: Any) -> Any:
    async with api.call_api(method, timeout=ANSWER_TIMEOUT_S, **options) as reply:
        return reply.json()


async def _run(api: "Api", stream: socket.socket, **place: Any) -> str:
    from httpx_ws import WebSocketUpgradeError

    reader, writer = await asyncio.open_connection(sock=stream)
    place |= {"subprotocols": ["v4.channel.k8s.io"], "keepalive_ping_timeout_seconds": 2 * ANSWER_TIMEOUT_S}

    async def run() -> str:
        async with api.open_websocket(**place) as session:
            ways = [asyncio.ensure_future(way) for way in (_receive(session, writer), _send(session, reader))]
            await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
            for way in ways:
                way.cancel()
            received, _ = await asyncio.gather(*ways, return_exceptions=True)
        return received if isinstance(received, str) else f"the connection was cut ({_said(received)})"

    try:
        try:
            return await run()
        except WebSocketUpgradeError as error:
            if error.response.status_code != 401:
                return f"Kubernetes answers HTTP {error.response.status_code} for `pods/exec`"
            # A token has expired. The client renews it only for plain calls.
            await _call(api, "GET", version="", base="/version")
            return await run()
    except Exception as error:
        return _said(error)
    finally:
        writer.close()


async def _send(session: "AsyncWebSocketSession", reader: asyncio.StreamReader) -> None:
    while data := await reader.read(_CHUNK_BYTES):
        # The command has ended, and what it said last is still to be received.
        with suppress(Exception):
            await session.send_bytes(bytes([_STDIN]) + data)


async def _receive(session: "AsyncWebSocketSession", writer: asyncio.StreamWriter) -> str:
    complaint = b""
    while True:
        message = await session.receive_bytes()
        channel, data = message[0], bytes(message[1:])
        if channel == _STDOUT:
            writer.write(data)
            await writer.drain()
        elif channel == _STDERR:
            complaint = (complaint + data)[-1000:]
        elif channel == _STATUS and data:
            last = complaint.decode(errors="replace").strip().rpartition("\n")[2]
            return "" if (status := json.loads(data))["status"] == "Success" else last or status["message"]


def _said(error: BaseException | None) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).rstrip(".") or type(error).__name__
