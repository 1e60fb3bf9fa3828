"""A node's Docker socket, forwarded to a private folder of this machine by OpenSSH."""

import atexit
import subprocess
import tempfile
import threading
from pathlib import Path
from urllib.parse import urlsplit

from twinrun.errors import NodeFault
from twinrun.runtimes.docker.nodes import Node

_ENGINE_SOCKET = "/var/run/docker.sock"
_READY = "twinrun-ready"
_OPTIONS = {
    "BatchMode": "yes",
    "StrictHostKeyChecking": "yes",
    "RemoteCommand": "none",
    "StreamLocalBindUnlink": "yes",
    "ConnectTimeout": "10",
    "ServerAliveInterval": "10",
    "ServerAliveCountMax": "3",
    # A shared connection would outlive this process, and keep the forward.
    "ControlPath": "none",
    "ForwardAgent": "no",
}
_LOGIN_TIMEOUT_S = 20
_ADVICE = {
    "Host key verification failed": "Add the node's key to known_hosts, or give `ssh_known_hosts`.",
    "Permission denied": "Give `ssh_key`, or load a key into the SSH agent. No password is ever asked for.",
}

_tunnels: dict[tuple[object, ...], "Tunnel"] = {}
_making = threading.Lock()


def tunnel_to(node: Node) -> "Tunnel":
    """One for the whole process. Workers ask often, and firewalls ban those who keep logging in."""
    key = (node.name, node.url, node.ssh_key, node.ssh_known_hosts)
    with _making:
        if key not in _tunnels:
            _tunnels[key] = Tunnel(node)
            atexit.register(_tunnels[key].close)
        return _tunnels[key]


class Tunnel:
    """The SDK's own transport starts `ssh` anew for each request, and knows no timeout."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._folder = tempfile.TemporaryDirectory(prefix="twinrun-")
        self._log = Path(self._folder.name, "log")
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self.socket = Path(self._folder.name, "engine")

    def open(self) -> None:
        """Log in, unless the last login still holds."""
        with self._lock:
            if self._closed:
                raise NodeFault(f"The connection to {self._node.label} is closed.")
            if self._process is None or self._process.poll() is not None:
                self._stop()
                self._log_in()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stop()
            self._folder.cleanup()

    def _log_in(self) -> None:
        try:
            with self._log.open("wb") as log:
                # In a session of its own, it survives Ctrl-C for long enough to remove the containers.
                self._process = process = subprocess.Popen(
                    self._command(),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    start_new_session=True,
                )
        except FileNotFoundError as error:
            raise NodeFault("An ssh:// node needs the `ssh` command. Install OpenSSH's client.") from error
        timer = threading.Timer(_LOGIN_TIMEOUT_S, process.kill)
        timer.start()
        try:
            ready = any(_READY.encode() in line for line in process.stdout or [])
        finally:
            timer.cancel()
        if not ready:
            self._stop()
            said = self._log.read_text(errors="replace").strip().rpartition("\n")[2] or "it does not answer"
            advice = [advice for sign, advice in _ADVICE.items() if sign in said]
            raise NodeFault(
                f"ssh cannot reach {self._node.label}: {said.rstrip('.')}. "
                + next(iter(advice), "Check its address, and that it runs sshd and gives the user a shell.")
            )

    def _command(self) -> list[str]:
        url, options = urlsplit(self._node.url or ""), dict(_OPTIONS)
        if self._node.ssh_key:
            options |= {"IdentityFile": f'"{self._node.ssh_key}"', "IdentitiesOnly": "yes"}
        if self._node.ssh_known_hosts:
            options["UserKnownHostsFile"] = f'"{self._node.ssh_known_hosts}"'
        return [
            *("ssh", "-T", "-L", f"{self.socket}:{url.path.rstrip('/') or _ENGINE_SOCKET}"),
            *(f"-o{name}={value}" for name, value in options.items()),
            *(["-l", url.username] if url.username else []),
            *(["-p", str(url.port)] if url.port else []),
            # `cat` ends with its input, and so the login ends with this process, even if that is killed.
            *("--", url.hostname or "", f"echo {_READY}; exec cat"),
        ]

    def _stop(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
            self._process = None
