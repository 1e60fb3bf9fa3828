"""Another machine: a Docker engine and an sshd with a network, a disk and processes of their own."""

import os
import secrets
import shutil
import socket
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import docker
import pytest

from tests.conftest import eventually, tool, unavailable
from tests.standin.installs import make_image
from twinrun.runtimes.docker.nodes import Node

# With a /run of its own, the engine's socket is at the usual path and is not this machine's.
BOOT = """
set -e
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs {disk}
mkdir /run/sshd
echo made
read
ip link set lo up
ip address add {address}/30 dev eth0
ip link set eth0 up
/usr/sbin/sshd -D -e -f {folder}/sshd_config &
echo '{{}}' >/run/daemon.json
(LISTEN_FDS=1 LISTEN_PID=$BASHPID exec dockerd --config-file /run/daemon.json --data-root /run/engine \
    --cgroup-parent {name} -H unix:///run/docker.sock -H fd:// --tlsverify --tlscacert {folder}/tls/ca.pem \
    --tlscert {folder}/server/cert.pem --tlskey {folder}/server/key.pem 3<&{listener}) >&2 &
read
"""


def run(program, *words):
    subprocess.run([tool(program), *map(str, words)], check=True, capture_output=True)


def accepts(address, port):
    with socket.socket() as probe:
        probe.settimeout(5)
        return probe.connect_ex((address, port)) == 0


def certify(folder, name, *options):
    folder.mkdir()
    run(
        *("openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={name}"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-keyout", folder / "key.pem", "-out", folder / "cert.pem", *options),
    )


def make_keys(folder, address):
    certify(folder / "authority", "authority", "-addext", "keyUsage=keyCertSign")
    signed = ["-CA", folder / "authority/cert.pem", "-CAkey", folder / "authority/key.pem"]
    signed += ["-addext", "basicConstraints=CA:FALSE"]
    certify(folder / "server", "server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    certify(folder / "tls", "client", *signed, "-addext", "extendedKeyUsage=clientAuth")
    shutil.copy(folder / "authority/cert.pem", folder / "tls/ca.pem")
    for name in ("host_key", "user_key"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name)
    (folder / "known_hosts").write_text(f"{address} {(folder / 'host_key.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"HostKey {folder}/host_key\nAuthorizedKeysFile {folder}/user_key.pub\n"
        "StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
    )


@dataclass
class Host:
    folder: Path
    address: str
    tls_port: int
    pid: int
    engine: docker.DockerClient = None
    image: str = "twinrun-test:standin"

    @property
    def disk(self):
        """A folder that is empty on this machine."""
        return self.folder / "disk"

    def seen_from_here(self, path):
        return Path(f"/proc/{self.pid}/root{path}")

    def checkpoint(self):
        folder = self.disk / secrets.token_hex(4)
        self.seen_from_here(folder).mkdir()
        self.seen_from_here(folder / "config.json").write_text("{}")
        return folder

    def inside(self, *words):
        """Run a command in the host's network."""
        command = ["nsenter", f"--net=/proc/{self.pid}/ns/net", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True)

    def node(self, over="ssh", **fields):
        ways = {
            "ssh": dict(
                url=f"ssh://root@{self.address}",
                ssh_key=self.folder / "user_key",
                ssh_known_hosts=self.folder / "known_hosts",
            ),
            "tls": dict(url=f"tcp://127.0.0.1:{self.tls_port}", tls=self.folder / "tls"),
            "socket": dict(url=f"unix://{self.seen_from_here('/run/docker.sock')}"),
        }
        return Node(**{"name": "far", **ways[over], **fields})


def remove_cgroups(name):
    root = Path("/sys/fs/cgroup")
    for group in (root / name, *root.glob(f"*/{name}")):
        for folder, _, _ in os.walk(group, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()


@contextmanager
def started(folder):
    name, number = f"twinrun{secrets.token_hex(3)}", secrets.randbelow(1 << 14)
    # 198.18.0.0/15 is set aside for tests.
    ours, theirs = (f"198.18.{number >> 6}.{number % 64 * 4 + last}" for last in (1, 2))
    make_keys(folder, theirs)
    (folder / "disk").mkdir()
    with ExitStack() as stack:
        stack.callback(remove_cgroups, name)
        with socket.create_server(("127.0.0.1", 0)) as listener, (folder / "log").open("w") as log:
            script = BOOT.format(
                folder=folder, disk=folder / "disk", name=name, address=theirs, listener=listener.fileno()
            )
            # The script is the first process of its namespace. When its input ends, so do all the others.
            boot = subprocess.Popen(
                ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "bash", "-c", script],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=[listener.fileno()],
            )
            stack.enter_context(boot)
            host = Host(folder, theirs, listener.getsockname()[1], boot.pid)
        assert boot.stdout.readline() == b"made\n", (folder / "log").read_text()
        run("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", boot.pid)
        run("ip", "address", "add", f"{ours}/30", "dev", name)
        run("ip", "link", "set", name, "up")
        boot.stdin.write(b"\n")
        boot.stdin.flush()
        eventually(lambda: host.seen_from_here("/run/docker.sock").exists() and accepts(theirs, 22))
        host.engine = stack.enter_context(closing(docker.DockerClient(host.node("socket").url, timeout=600)))
        make_image(host.engine, host.image, 'ENTRYPOINT ["false"]')
        yield host


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    if os.geteuid():
        unavailable("only root can make the namespaces of another host")
    for name in ("/usr/sbin/sshd", "ssh", "dockerd", "ip", "unshare", "nsenter", "pgrep"):
        tool(name)
    with started(tmp_path_factory.mktemp("host")) as host:
        yield host
