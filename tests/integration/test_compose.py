"""`docker compose up` on a host of the tests' own, from base images made on the spot."""

import functools
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.conftest import eventually, tool
from tests.integration.hosts import accepts
from tests.standin.installs import MENDS_LOADING, write_diff

pytestmark = pytest.mark.docker

ROOT = Path(__file__).parents[2]
SECRETS = ("POSTGRES_PASSWORD", "TWINRUN_API_TOKEN")


@functools.cache
def compose_command():
    program = tool("docker", "docker-compose")
    return [program] if program.endswith("-compose") else [program, "compose"]


def compose(env, *words):
    inherited = {name: os.environ[name] for name in ("PATH", "HOME")}
    command = [*compose_command(), "--env-file", os.devnull, *words]
    return subprocess.run(command, cwd=ROOT, env=inherited | env, capture_output=True, text=True)


@pytest.mark.parametrize("name", SECRETS)
def test_there_is_no_default_secret(name):
    given = dict.fromkeys(SECRETS, "given") | {"DOCKER_GID": "0"}
    assert "host_ip: 127.0.0.1" in compose(given, "config").stdout
    refused = compose(given | {name: ""}, "config")
    assert refused.returncode
    assert name in refused.stderr


@pytest.fixture
def stack(host, tmp_path):
    compose_command()
    env = {"DOCKER_HOST": host.node("socket").url}
    script = [sys.executable, ROOT / "deploy" / "base_images.py", "--extras", "postgresql"]
    made = subprocess.run(script, env=os.environ | env, check=True, stdout=subprocess.PIPE, text=True)
    settings = shutil.copytree(ROOT / "deploy" / "settings", tmp_path / "settings") / "twinrun.toml"
    allowed = f'allowed_images = ["{host.image}"]\nallowed_roots = ["{host.disk}"]\n'
    settings.write_text(allowed + settings.read_text())
    env |= dict(line.split("=") for line in made.stdout.splitlines()) | {
        "POSTGRES_PASSWORD": f"p@ss/{secrets.token_hex()}",
        "TWINRUN_API_TOKEN": secrets.token_hex(),
        "DOCKER_GID": str(host.seen_from_here("/run/docker.sock").stat().st_gid),
        "TWINRUN_LISTEN": f"{host.address}:8642",
        "TWINRUN_SETTINGS": str(settings.parent),
        "HF_ENDPOINT": "http://127.0.0.1:1",
    }
    try:
        up = compose(env, "up", "--build", "--wait")
        assert up.returncode == 0, up.stdout[-3000:] + up.stderr[-3000:]
        yield env
    finally:
        print(compose(env, "logs").stdout)
        compose(env, "down", "--volumes", "--rmi", "all")


def test_a_post_to_the_stack_ends_in_a_verdict(host, stack, tmp_path):
    body = {
        "image": host.image,
        "patch": Path(write_diff(tmp_path / "change.diff", MENDS_LOADING)).read_text(),
        "model": str(host.checkpoint()),
        "suites": ["loads"],
        "env": {"STANDIN_DIE": "boom", "STANDIN_START_DELAY": "1"},
        "inspect": False,
    }
    with httpx2.Client(base_url=f"http://{host.address}:8642/api/v1", trust_env=False, timeout=120) as api:
        assert api.post("runs", json=body).status_code == 401
        token = {"Authorization": f"Bearer {stack['TWINRUN_API_TOKEN']}"}
        run_id = api.post("runs", json=body, headers=token).raise_for_status().json()["id"]

        arm, *_ = eventually(
            lambda: host.engine.api.containers(filters={"network": "twinrun-arms", "label": "twinrun.run"})
        )
        assert list(arm["NetworkSettings"]["Networks"]) == ["twinrun-arms"]
        assert arm["Ports"] == []
        assert {mount["Destination"] for mount in arm["Mounts"]} == {"/checkpoint", "/huggingface"}
        assert not any(accepts(host.address, port) for port in (5432, 8000))

        eventually(lambda: api.get(f"runs/{run_id}").json()["status"] == "finished")
        run = api.get(f"runs/{run_id}").json()
        [target] = run["targets"]
        assert (run["verdict"], target["node"]) == ("fixed", "host")
        # The worker wrote it, and the API reads it.
        log = target["arms"]["before"]["attempts"][0]["log"]
        assert "boom" in api.get(f"runs/{run_id}/artifacts/{log}").text

    assert host.engine.api.containers(all=True, filters={"label": "twinrun.run"}) == []
    members = [container.name for container in host.engine.networks.get("twinrun-arms").containers]
    assert members == ["twinrun-worker-1"]
    doctor = compose(stack, "exec", "-T", "worker", "twinrun", "doctor")
    assert doctor.returncode == 0, doctor.stdout + doctor.stderr
    assert "This worker is on twinrun-arms" in doctor.stdout
    said = compose(stack, "logs").stdout + doctor.stdout
    assert not any(stack[name] in said for name in SECRETS)
