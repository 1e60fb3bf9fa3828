"""Real `twinrun serve` and `twinrun worker` processes, on SQLite or on a PostgreSQL server of our own."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
import psycopg
import pytest
from sqlalchemy import text

from tests.conftest import Command, eventually, unavailable
from tests.standin.installs import HARMLESS, write_diff
from twinrun_service.settings import Settings
from twinrun_service.store.database import connect

TOKEN = "a-token-for-the-tests"


class Postgres:
    """On a socket in its folder, and on no port."""

    def __init__(self, folder):
        initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        if initdb is None:
            unavailable("PostgreSQL is not installed")
        self._folder, self._initdb = folder, Path(initdb).resolve()
        self._user = "nobody" if os.geteuid() == 0 else None
        shutil.chown(folder, self._user or os.geteuid())
        self._run("initdb", "--username=tests", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")

    def start(self):
        options = f"-h '' -k {self._folder} -c timezone=Asia/Tokyo -c fsync=off"
        self._run("pg_ctl", "start", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def new_database(self):
        name = f"t{secrets.token_hex(4)}"
        with psycopg.connect(
            host=self._folder, user="tests", dbname="postgres", autocommit=True
        ) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql://tests@/{name}?host={self._folder}"

    def _run(self, program, *args):
        command = [self._initdb.with_name(program), "-D", f"{self._folder}/data", *args]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="session")
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder)
        server.start()
        yield server
        server.stop()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None


class Service:
    """Settings are keywords. `api` is a client with the token, once `serve` has been called."""

    def __init__(self, folder, stack, image, model, **settings):
        self.folder, self.image, self.model, self._stack = folder, image, model, stack
        self.command, self.processes = Command(folder), []
        defaults = {"api_token": TOKEN, "allowed_images": [image], "allowed_roots": [model], "margin": 0.05}
        self.set(**defaults | settings)

    def set(self, **settings):
        """For the processes that start from now on."""
        for name, value in settings.items():
            plain = json.dumps(value, default=str) if isinstance(value, list) else str(value)
            self.command.env[f"TWINRUN_{name.upper()}"] = "" if value is None else plain

    def serve(self, *args):
        process = self.start("serve", "--port", "0", *args)
        self.url = self._said(process, r"Serving at (\S+)")[1]
        headers = {"Authorization": f"Bearer {TOKEN}"}
        client = httpx2.Client(base_url=f"{self.url}/api/v1", headers=headers, timeout=120)
        self.api = self._stack.enter_context(client)
        return process

    def workers(self, count=1):
        started = [self.start("worker") for _ in range(count)]
        for process in started:
            self._said(process, "Waiting for runs")
        return started

    def start(self, *args):
        log = self.folder / f"process-{len(self.processes)}.log"
        with log.open("w") as file:
            command = ["env", "--default-signal", self.command.program, *map(str, args)]
            process = subprocess.Popen(
                command, cwd=self.folder, env=self.command.env, stdout=file, stderr=file
            )
        process.log = log
        self.processes.append(process)
        self._stack.callback(_end, process)
        return process

    def body(self, edit=HARMLESS, **fields):
        patch = Path(write_diff(self.folder / "change.diff", edit)).read_text()
        served = {"image": self.image, "model": self.model, "args": ["--enforce-eager"], "inspect": False}
        return served | {"patch": patch, "suites": ["loads"]} | fields

    def submit(self, edit=HARMLESS, **fields):
        reply = self.api.post("runs", json=self.body(edit, **fields))
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def get(self, path, **query):
        reply = self.api.get(path, params=query)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def progress(self, run_id):
        return self.get(f"runs/{run_id}/progress")

    def ended(self, run_id, seconds=600):
        eventually(lambda: self.progress(run_id)["status"] in ("finished", "cancelled"), seconds)
        return self.get(f"runs/{run_id}")

    def sql(self, query, **values):
        url = self.command.env.get("TWINRUN_DATABASE_URL") or None
        engine = connect(Settings().with_options(home=self.folder / "home", database_url=url))
        try:
            with engine.connect() as connection:
                return [tuple(row) for row in connection.execute(text(query), values)]
        finally:
            engine.dispose()

    def _said(self, process, pattern):
        def found():
            assert process.poll() is None, process.log.read_text()
            return re.search(pattern, process.log.read_text())

        return eventually(found)


def _end(process):
    for number in (signal.SIGCONT, signal.SIGTERM):
        process.send_signal(number)
    try:
        process.wait(60)
    finally:
        process.kill()
        print(process.log.read_text()[-6000:])


@contextmanager
def a_service(folder, image, model, **settings):
    with ExitStack() as stack:
        yield Service(folder, stack, image, model, **settings)


@pytest.fixture
def service(tmp_path, standin_venv, empty_checkpoint, sums):
    """With arms as processes, which is quickest."""
    with a_service(tmp_path, standin_venv, empty_checkpoint, runtime="process", gsm8k_dir=sums) as service:
        yield service


@pytest.fixture
def docker_service(tmp_path, engine, standin_image, empty_checkpoint, sums):
    """`containers()` lists those of its runs."""
    with a_service(tmp_path, standin_image, empty_checkpoint, gsm8k_dir=sums) as service:

        def containers():
            ours = {run_id for (run_id,) in service.sql("SELECT id FROM runs")}
            found = engine.api.containers(all=True, filters={"label": "twinrun.run"})
            return [container for container in found if container["Labels"]["twinrun.run"] in ours]

        service.containers = containers
        yield service


def a_node(name, count, model="NVIDIA B200", compute_capability=10.0):
    """This machine's engine, with GPUs that are only declared."""
    gpus = {"name": model, "count": count, "compute_capability": compute_capability, "memory_gib": 180}
    return {"name": name, "gpus": [gpus], "gpus_by": "variable"}
