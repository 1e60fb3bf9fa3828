"""A connection to a node's Docker engine."""

import asyncio
import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

import docker
import requests
import urllib3
from docker.context import ContextAPI
from docker.errors import APIError, DockerException
from docker.tls import TLSConfig
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection

from twinrun.errors import BadInput, NodeFault
from twinrun.runtimes.docker.nodes import LOCAL, Node
from twinrun.runtimes.docker.ssh import tunnel_to

ANSWER_TIMEOUT_S = 20
# Storage drivers without a native diff walk a whole image to commit a container.
_WORK_TIMEOUT_S = 900
_QUESTION_TIMEOUT_S = 120
_TLS_PORT = 2376
_TLS_FILES = ("ca.pem", "cert.pem", "key.pem")
# A log or a wait is silent for hours, so only the kernel's probes can tell that the node is gone.
_KEEPALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 10, "TCP_USER_TIMEOUT": 40_000}.items()
    if hasattr(socket, name)
]


def connect(node: Node = LOCAL, timeout: int = _WORK_TIMEOUT_S) -> docker.DockerClient:
    """Whatever `timeout` later requests get, an engine that does not answer at all is given up soon."""
    engine = _Engine(NodeApi(node)) if node.url else _this_machine()
    engine.api.timeout = timeout
    return engine


def is_podman(engine: docker.DockerClient) -> bool:
    with engine_faults("describe itself"):
        return any("Podman" in part["Name"] for part in engine.version().get("Components") or [])


@contextmanager
def engine_faults(doing: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
        said = error.explanation if isinstance(error, APIError) else _root(error)
        raise NodeFault(f"The Docker engine could not {doing}: {said}") from error


class NodeApi(docker.APIClient):
    """The engine of a node that has a url."""

    def __init__(self, node: Node) -> None:
        self._node, self._address = node, urlsplit(node.url or "")
        self._tunnel = tunnel_to(node) if node.scheme == "ssh" else None
        self._socket = str(self._tunnel.socket) if self._tunnel else self._address.path
        self._tls = _tls_files(node)
        with ExitStack() as stack:
            stack.callback(self.close)
            try:
                self._connect()
            except DockerException as error:
                raise _no_engine(node, error) from error
            stack.pop_all()

    def _connect(self) -> None:
        if not self._tls:
            super().__init__(f"unix://{self._socket}", timeout=ANSWER_TIMEOUT_S)
            return
        authority, certificate, key = self._tls
        address = self._address.netloc + ("" if self._address.port else f":{_TLS_PORT}")
        tls = TLSConfig(client_cert=(certificate, key), ca_cert=authority, verify=True)
        super().__init__(f"tcp://{address}", timeout=ANSWER_TIMEOUT_S, tls=tls)
        self.adapters["https://"].close()
        self.mount("https://", _ProbingAdapter())

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if self._tunnel:
            self._tunnel.open()
        timeout = options.get("timeout")
        if timeout and request.method == "GET" and not options.get("stream"):
            timeout = min(timeout, _QUESTION_TIMEOUT_S)
        # REQUESTS_CA_BUNDLE would replace the node's own authority, and HTTPS_PROXY is for the internet.
        options |= {"verify": self.verify, "proxies": {}}
        if self._tls:
            # The first of the two also bounds the sending of a request, which may be a whole image.
            options["timeout"] = (timeout if request.body else ANSWER_TIMEOUT_S, timeout)
        else:
            options["timeout"] = timeout
        return super().send(request, **options)

    async def dial(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """A bare connection. The SDK's cannot be read and written at once under TLS."""
        if not self._tls:
            return await asyncio.open_unix_connection(self._socket)
        authority, certificate, key = self._tls
        context = ssl.create_default_context(cafile=authority)
        context.load_cert_chain(certificate, key)
        reader, writer = await asyncio.open_connection(
            self._address.hostname, self._address.port or _TLS_PORT, ssl=context
        )
        for option in _KEEPALIVE:
            writer.get_extra_info("socket").setsockopt(*option)
        return reader, writer


class _Engine(docker.DockerClient):
    def __init__(self, api: NodeApi) -> None:
        self.api = api


class _ProbingAdapter(HTTPAdapter):
    def init_poolmanager(self, *args: Any, **options: Any) -> None:
        usual = list(HTTPConnection.default_socket_options)
        super().init_poolmanager(*args, **options, socket_options=usual + _KEEPALIVE)


def _tls_files(node: Node) -> list[str]:
    files = [node.tls / name for name in _TLS_FILES] if node.tls else []
    if absent := [file for file in files if not os.access(file, os.R_OK)]:
        raise NodeFault(f"Cannot read {absent[0]}. `tls` is a folder with {', '.join(_TLS_FILES)}.")
    return [str(file) for file in files]


def _no_engine(node: Node, error: DockerException) -> NodeFault:
    if isinstance(error.__cause__, NodeFault):
        return error.__cause__
    advice = {
        "ssh": "Check that `docker ps` works there for that user, and that sshd allows forwarding.",
        "tcp": f"Check that the engine listens there, and that {node.tls} holds its certificates.",
        "unix": "Check that the socket exists, and that twinrun's user may use it.",
    }
    said = str(_root(error)).rstrip(".")
    return NodeFault(
        f"No Docker engine answers on {node.label} ({node.url}): {said}. {advice[node.scheme or '']}"
    )


def _root(error: BaseException) -> BaseException:
    """Each layer of the HTTP stack quotes the one below, and only the last says anything."""
    while isinstance(error, (DockerException, requests.RequestException, urllib3.exceptions.HTTPError)) and (
        below := error.__cause__ or error.__context__
    ):
        error = below
    return error


def _chosen_address() -> tuple[str, str]:
    """What chose it, and the address. Without DOCKER_HOST, the SDK follows the `docker` command's context."""
    if host := os.environ.get("DOCKER_HOST"):
        return "DOCKER_HOST", host
    try:
        context = ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
    except Exception as error:  # The SDK raises nothing narrower for a damaged context.
        raise NodeFault(f"Cannot read the Docker context: {error}. Check `docker context ls`.") from error
    if context is None or context.name == "default":
        return "", ""
    return f"The Docker context {context.name}", context.Host or ""


def _this_machine() -> docker.DockerClient:
    chooser, host = _chosen_address()
    if urlsplit(host).hostname not in (None, "localhost", "127.0.0.1", "::1"):
        raise BadInput(
            f"{chooser} names another machine ({urlsplit(host).hostname}), but checkpoints and ports "
            "would be this one's. Describe that machine in the setting `nodes`."
        )
    try:
        return docker.from_env(timeout=ANSWER_TIMEOUT_S)
    except DockerException as error:
        why = "may not use the Docker socket" if "PermissionError" in str(error) else "found no Docker engine"
        raise NodeFault(
            f"twinrun {why} at {host or 'the default address'}. "
            "Check that `docker ps` works, or test an installed vLLM with `--runtime process`."
        ) from error
