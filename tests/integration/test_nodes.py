"""The Docker runtime on another machine, through a real sshd and through TLS."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from docker.types import IPAMConfig, IPAMPool

from tests.conftest import eventually
from tests.integration.hosts import accepts, certify, run
from tests.unit.test_gpus import REPLY
from twinrun.errors import NodeFault
from twinrun.local.archives import tar_stream
from twinrun.runtimes.base import Launch
from twinrun.runtimes.docker.containers import containers_on, remove_container
from twinrun.runtimes.docker.nodes import Node
from twinrun.runtimes.docker.runtime import DockerRuntime
from twinrun.suites.client import Client

pytestmark = pytest.mark.docker

TWO_GPUS = [{"name": "H100", "count": 2, "compute_capability": 9.0, "memory_gib": 80}]


@pytest.fixture
def serving(host, tmp_path):
    @contextmanager
    def serve(node, gpus=slice(0), env=None):
        with closing(DockerRuntime("a-run", tmp_path, print, node=node, owner="a-lease")) as runtime:
            launch = Launch(
                build=runtime.stock(host.image, [], []),
                log=tmp_path / "server.log",
                checkpoint=host.checkpoint(),
                args=["--served-model-name", "m"],
                env=env or {},
                gpus=(node.declared_gpus or [])[gpus],
            )
            with (
                runtime.start(launch) as running,
                Client(running.url, api_key=running.api_key, model="m", timeout=120) as client,
            ):
                yield running, client

    yield serve
    assert host.engine.containers.list(all=True) == []


def logins(host, parent=None):
    """The ssh processes that this one has started, to the engine's usual socket."""
    listed = ["pgrep", "-P", str(parent or os.getpid()), "-f", f"docker.sock .* {host.address} echo"]
    return [int(pid) for pid in subprocess.run(listed, capture_output=True).stdout.split()]


@pytest.mark.parametrize("over", ["ssh", "tls"])
def test_a_server_answers_many_at_once_and_nobody_else(host, serving, over, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(host.folder / "tls" / "cert.pem"))
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    with serving(host.node(over)) as (running, client):
        eventually(client.healthy)
        with ThreadPoolExecutor(48) as pool:
            counts = list(pool.map(lambda n: len(client.tokenize("word " * n * 1500)[0]), range(1, 49)))
        assert counts == [counts[0] + (counts[1] - counts[0]) * n for n in range(48)]
        assert counts[1] > counts[0] >= 1500

        [container] = host.engine.containers.list()
        listening = host.inside("ss", "-Hltn").stdout.splitlines()
        assert {line.split()[3].rpartition(":")[2] for line in listening} == {"22"}
        assert not accepts(host.address, 8000)
        # Not even the node itself gets through, as it would to any other container's port.
        address = container.attrs["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]
        assert "refused" in host.inside("bash", "-c", f"</dev/tcp/{address}/8000").stderr
        assert not container.attrs["HostConfig"]["Privileged"]
        mounts = {mount["Destination"]: mount["RW"] for mount in container.attrs["Mounts"]}
        assert mounts == {"/checkpoint": False, "/huggingface": False}
        assert running.api_key not in json.dumps([container.labels, container.attrs["Args"]])
        assert "startup complete" in running.log()


def test_a_cut_connection_is_made_again_and_loses_none_of_the_log(host, serving):
    with serving(host.node(), env={"STANDIN_CRASH_AFTER": "1"}) as (running, client):
        eventually(client.healthy)
        [login] = logins(host)
        os.kill(login, signal.SIGKILL)
        eventually(client.healthy)
        assert client.complete("1 + 1", max_tokens=4).text
        with pytest.raises(Exception, match="completions"):
            client.complete("1 + 1", max_tokens=4)
        eventually(running.exit_code)
        assert "the stand-in was told to crash" in running.log()


def test_a_server_that_cannot_be_reached_is_not_blamed(host, serving, monkeypatch):
    monkeypatch.setattr("twinrun.runtimes.docker.running._RELAY_PATIENCE_S", 0)
    with serving(host.node("tls")) as (running, client):
        [container] = host.engine.containers.list()
        container.exec_run(["python3", "-c", "import os; os.remove('/twinrun-job/channels.py')"])
        assert not client.healthy()
        with pytest.raises(NodeFault, match="runs, but cannot be reached"):
            running.exit_code()


def test_declared_gpus_are_handed_over_and_containers_are_found_by_their_owner(host, serving):
    node = host.node(gpus=TWO_GPUS, gpus_by="variable")
    stranger = host.engine.containers.create(host.image, labels={"twinrun.run": ""})
    with serving(node, slice(1, 2), {"NVIDIA_VISIBLE_DEVICES": "all"}) as (running, _):
        [(id, run_id, owner)] = containers_on(node)
        stranger.remove()
        assert (run_id, owner) == ("a-run", "a-lease")
        assert "NVIDIA_VISIBLE_DEVICES=1" in host.engine.containers.get(id).attrs["Config"]["Env"]
        remove_container(node, id)
        remove_container(node, id)
        assert running.exit_code() == 137


def test_gpus_are_requested_of_the_engine_by_default(host, serving):
    with pytest.raises(NodeFault, match=r"(?i)gpu"), serving(host.node(gpus=TWO_GPUS), slice(1)):
        pass


def test_gpus_are_discovered_and_waited_for_on_the_node(host, tmp_path, monkeypatch):
    def runtime_with(tag, reply, code=0):
        container = host.engine.containers.create(host.image)
        script = f"#!/bin/sh\nprintf '%s' '{reply}'\nexit {code}\n".encode()
        container.put_archive("/", tar_stream({"/usr/bin/nvidia-smi": script}))
        container.commit("tools", tag)
        container.remove()
        node = host.node("tls", tools_image=f"tools:{tag}", gpus_by="variable")
        return closing(DockerRuntime("a-run", tmp_path, print, node=node))

    monkeypatch.setattr("twinrun.runtimes.gpus._FREE_TIMEOUT_S", 0)
    with closing(DockerRuntime("a-run", tmp_path, print, node=host.node())) as runtime:
        assert runtime.gpus() == []
    with runtime_with("idle", REPLY) as runtime:
        gpus = runtime.gpus()
        runtime.wait_until_freed(gpus)
    assert [gpu.uuid for gpu in gpus] == ["GPU-aaaa", "GPU-bbbb", "GPU-cccc", "GPU-eeee"]
    with (
        runtime_with("busy", REPLY.replace(" 5 MiB", " 9000 MiB")) as runtime,
        pytest.raises(NodeFault, match="GPU 1 still holds 9000 MiB"),
    ):
        runtime.wait_until_freed(gpus)
    with (
        runtime_with("broken", "version mismatch", 18) as runtime,
        pytest.raises(NodeFault, match="mismatch"),
    ):
        runtime.gpus()


def test_a_node_that_refuses_us_or_is_a_stranger_says_what_to_do(host, tmp_path):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key")
    (tmp_path / "hosts").write_text(f"{host.address} {(tmp_path / 'key.pub').read_text()}")
    certify(tmp_path / "unsigned", "client")
    shutil.copy(host.folder / "tls" / "ca.pem", tmp_path / "unsigned")
    distrustful = shutil.copytree(host.folder / "tls", tmp_path / "distrustful")
    shutil.copy(tmp_path / "unsigned" / "cert.pem", distrustful / "ca.pem")
    for node, message in [
        (host.node(ssh_key=tmp_path / "key"), "Permission denied.*ssh_key"),
        (host.node(ssh_known_hosts=tmp_path / "hosts"), "Host key verification failed.*known_hosts"),
        (host.node(url=f"ssh://root@{host.address}:1"), "refused.*runs sshd"),
        (host.node(url=f"ssh://root@{host.address}/run/absent.sock"), "No Docker engine answers.*docker ps"),
        (host.node("tls", tls=tmp_path / "unsigned"), "No Docker engine answers.*certificates"),
        (host.node("tls", tls=distrustful), "CERTIFICATE_VERIFY_FAILED"),
        (host.node("tls", tls=tmp_path), r"Cannot read .*ca\.pem"),
    ]:
        with pytest.raises(NodeFault, match=message):
            containers_on(node)


def test_one_login_serves_every_question(host):
    assert containers_on(host.node()) == []
    [login] = logins(host)
    assert containers_on(host.node()) == []
    assert logins(host) == [login]


def test_no_arm_starts_on_a_network_that_the_worker_is_not_on(host, serving):
    pool = IPAMPool("198.19.1.0/24", gateway="198.19.1.1")
    host.engine.networks.create("apart", ipam=IPAMConfig(pool_configs=[pool]))
    with (
        pytest.raises(NodeFault, match="not on the network apart"),
        serving(host.node("socket", network="apart")),
    ):
        pass


@pytest.mark.parametrize("over", ["ssh", "tls"])
def test_a_silent_node_is_given_up(host, over, monkeypatch):
    monkeypatch.setattr("twinrun.runtimes.docker.engines.ANSWER_TIMEOUT_S", 1)
    monkeypatch.setattr("twinrun.runtimes.docker.ssh._LOGIN_TIMEOUT_S", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{'ssh' if over == 'ssh' else 'tcp'}://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(NodeFault, match=r"does not answer|timed out"):
            remove_container(host.node(over, url=url), "any")


def test_a_killed_worker_leaves_no_login(host):
    code = (
        "import sys; from twinrun.runtimes.docker.nodes import Node;"
        "from twinrun.runtimes.docker.engines import connect;"
        "engine = connect(Node.model_validate_json(sys.argv[1])); print(flush=True); input()"
    )
    command = [sys.executable, "-c", code, host.node().model_dump_json()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        [login] = logins(host, worker.pid)
        worker.kill()
    eventually(lambda: not Path(f"/proc/{login}/exe").exists())


def test_arms_on_a_shared_network_publish_no_port(engine, standin_image, empty_checkpoint, tmp_path):
    network = engine.networks.create(f"twinrun-test-{os.getpid()}")
    node = Node(name="shared", network=network.name)
    try:
        with closing(DockerRuntime("a-run", tmp_path, print, node=node)) as runtime:
            launch = Launch(runtime.stock(standin_image, [], []), tmp_path / "log", Path(empty_checkpoint))
            with (
                runtime.start(launch) as running,
                Client(running.url, api_key=running.api_key, model="", timeout=60) as client,
            ):
                eventually(client.healthy)
                network.reload()
                assert [container.ports for container in network.containers] == [{}]
    finally:
        network.remove()
