"""`python -m tests.formats.record` keeps what this version stores and offers, to hold later ones to."""

import gzip
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import docker

from tests.conftest import eventually
from tests.formats import interface
from tests.integration.services import a_node, a_service
from tests.standin import installs, write_problems

HERE = Path(__file__).parent
# Paths get into the database, so they are the same on every machine.
WORK = Path("/tmp/twinrun-format")
IMAGE, LATER = "twinrun-format:stock", "twinrun-format:later"
SETTINGS = f"""margin = 0.2
fixes_dir = "fixes"

[[schedules]]
name = "nightly"
cron = "30 2 29 2 *"
timezone = "Europe/Berlin"
image = "{LATER}"
release = "{IMAGE}"

[[schedules.watch]]
name = "watched"
model = "{WORK}/checkpoint"
inspect = false
suites = ["gsm8k"]
"""
FIX = f"""summary: Mends loading.
image: {IMAGE}
patch: change.diff
targets:
  - name: dies
    model: {WORK}/checkpoint
    inspect: false
    env: {{STANDIN_DIE: no weights}}
    suites: [loads]
    expect: {{failure: did_not_start, message: no weights}}
"""
OF_A_RUN = ("", "/deltas", "/samples?limit=200", "/answers?change=all", "/artifacts")
OF_ALL = ("runs", "history", "schedules/nightly/nights", "bisections")


def fill(service):
    """A fix, a regression, a reused arm, a night, a bisection, and a cancelled and a queued run."""
    serving = service.serve()
    service.ended(service.api.post("runs", json={"fix": "mend"}).json()["id"])
    for edit in (("model.py", "total += 1", "total += 2"), ("model.py", "if not right:", "if True:")):
        service.ended(service.submit(edit, suites=["gsm8k", "logprobs"], long_tokens=16, limit=12, shots=1))
    assert service.api.post("schedules/nightly/nights").is_success
    eventually(lambda: service.get("schedules/nightly/nights")["nights"][0]["finished_at"])
    bisection = dict(images=[IMAGE, LATER], model=service.model, inspect=False, suites=["gsm8k"])
    if service.api.post("bisections", json=bisection).is_success:
        eventually(lambda: service.get("bisections")["bisections"][0]["finished_at"])
    serving.terminate()
    serving.wait()
    service.serve("--no-worker")
    service.api.post(f"runs/{service.submit()}/cancel")
    service.submit()
    paths = [
        *OF_ALL,
        *(f"runs/{run['id']}{part}" for run in service.get("runs")["runs"] for part in OF_A_RUN),
    ]
    replies = {path: service.api.get(path) for path in paths}
    return {path: reply.json() for path, reply in replies.items() if reply.is_success}


def record_the_home():
    (fix := WORK / "fixes" / "mend").mkdir(parents=True)
    installs.write_diff(fix / "change.diff", installs.MENDS_LOADING)
    (fix / "fix.yaml").write_text(FIX)
    (WORK / "twinrun.toml").write_text(SETTINGS)
    (WORK / "checkpoint").mkdir()
    (WORK / "checkpoint" / "config.json").write_text("{}")
    settings = dict(gsm8k_dir=write_problems(WORK / "sums", 12, 12), nodes=[a_node("gpu", 1)], margin=None)
    with closing(docker.from_env()) as engine:
        for tag in (IMAGE, LATER):
            installs.make_image(engine, tag, f"LABEL tag={tag}")
        try:
            with a_service(WORK, IMAGE, str(WORK / "checkpoint"), **settings) as service:
                service.set(allowed_images=[IMAGE, LATER])
                replies = fill(service)
        finally:
            for tag in (IMAGE, LATER):
                engine.images.remove(tag)
    with closing(sqlite3.connect(WORK / "home" / "twinrun.db")) as database:
        [(version,)] = database.execute("SELECT version_num FROM alembic_version")
        database.executescript("PRAGMA page_size = 1024; VACUUM")
    if (kept := HERE / version).exists():
        return print(f"The format {version} is kept already.")
    for name in ("home", "fixes"):
        shutil.copytree(WORK / name, kept / name)
    shutil.copy(WORK / "twinrun.toml", kept)
    return (kept / "replies.json.gz").write_bytes(gzip.compress(json.dumps(replies).encode(), mtime=0))


def record_the_interface():
    released = set(interface.FILE.read_text().splitlines()) if interface.FILE.exists() else set()
    if broken := interface.breaks(released, interface.today()):
        sys.exit("\n".join(["These would break a released interface:", *broken]))
    interface.FILE.write_text("".join(f"{line}\n" for line in sorted(interface.today())))


if __name__ == "__main__":
    record_the_interface()
    WORK.mkdir()
    try:
        record_the_home()
    finally:
        shutil.rmtree(WORK)
