import json
import secrets
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from docker.types import IPAMConfig, IPAMPool

from twinrun_service.doctor import examine
from twinrun_service.settings import Settings

NOWHERE = "http://127.0.0.1:1"


@pytest.fixture
def hub():
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_every_fault_is_listed_with_its_remedy_and_no_password(twinrun, tmp_path):
    password = secrets.token_hex()
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "artifacts").touch()
    done = twinrun(
        "doctor",
        TWINRUN_DATABASE_URL=f"postgresql://me:{password}@127.0.0.1:1/twinrun",
        TWINRUN_NODES=json.dumps([{"name": "gone", "url": f"unix://{tmp_path}/absent.sock"}]),
        HF_ENDPOINT=NOWHERE,
    )
    said = " ".join(done.out.split())
    assert done.code == 1
    for finding in ("failed database", "failed artifacts", "warning hub", "failed gone: engine"):
        assert finding in said
    for remedy in ("TWINRUN_DATABASE_URL", "TWINRUN_HOME", "HF_ENDPOINT", "Check that the socket exists"):
        assert remedy in said
    assert password not in done.out + done.err


@pytest.mark.parametrize(("gib", "status"), [(0.5, "failed"), (3, "warning"), (6, "ok")])
def test_a_disk_that_fills_up(tmp_path, monkeypatch, hub, gib, status):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=gib * 1024**3))
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", hub)
    checks = examine(Settings().with_options(home=tmp_path, runtime="process"), print)
    statuses = {check.name: check.status for check in checks if check.name != "gpus"}
    assert statuses == {"database": "ok", "artifacts": "ok", "disk": status, "hub": "ok"}


@pytest.mark.docker
def test_each_node_is_examined_from_where_it_stands(twinrun, host, hub):
    host.engine.networks.create(
        "elsewhere", ipam=IPAMConfig(pool_configs=[IPAMPool("198.19.0.0/24", gateway="198.19.0.1")])
    )
    gpus = [{"name": "H100", "compute_capability": 9.0, "memory_gib": 80}]
    nodes = [host.node(gpus=gpus), host.node("socket", name="apart", network="elsewhere", gpus=[])]
    settings = json.dumps([node.model_dump(mode="json") for node in nodes])
    done = twinrun("doctor", "--json", TWINRUN_NODES=settings, HF_ENDPOINT=hub)
    checks = {(check["node"], check["name"]): check for check in done.json["checks"]}
    expected = {
        (None, "hub"): "ok",
        ("far", "engine"): "ok",
        ("far", "gpus"): "warning",
        # This machine's loopback is not the node's.
        ("far", "hub"): "warning",
        ("apart", "gpus"): "ok",
        ("apart", "network"): "failed",
    }
    assert {key: checks[key]["status"] for key in expected} == expected
    assert done.code == 1
    free = shutil.disk_usage(host.seen_from_here("/run")).free / 1024**3
    assert float(checks["far", "hub cache"]["detail"].split()[0]) == pytest.approx(free, abs=0.2)
