"""A `twinrun run` that is killed while no service runs."""

import signal
import tempfile
from pathlib import Path

import pytest

from tests.conftest import eventually
from tests.integration.test_prune import hub_cache  # noqa: F401
from tests.records import a_run
from tests.standin.installs import HARMLESS, write_diff
from twinrun_service.settings import Settings
from twinrun_service.store import Store, lifelines, open_database
from twinrun_service.store.claims import Claim, add_run
from twinrun_service.store.workers import Workers


def command_line(service):
    patch = write_diff(service.folder / "mine.diff", HARMLESS)
    served = ["--image", service.image, "--model", service.model, "--no-inspect", "--gpus", 0]
    return ["run", *served, "--patch", patch, "--suite", "loads"]


def stuck(service):
    process = service.start(*command_line(service), "--env", "STANDIN_START_DELAY=600")
    eventually(lambda: "starting" in process.log.read_text() or process.poll() is not None)
    return process


def statuses(service):
    return [run["status"] for run in service.command("runs", "--json").json["runs"]]


@pytest.mark.slow
def test_a_killed_run_ends_at_once_and_a_suspended_one_does_not(service):
    (temporary := service.folder / "temporary").mkdir()
    service.command.env["TMPDIR"] = str(temporary)
    service.set(cache=service.folder / "cache", lease_seconds=1)
    process = stuck(service)
    eventually(lambda: list(service.folder.glob("cache/**/arm-*")))
    eventually(lambda: list(service.folder.glob("home/artifacts/*/*/before-1.log")))
    lapsed = "SELECT * FROM workers WHERE expires_at < strftime('%Y-%m-%d %H:%M:%f')"
    # Not in the middle of a write, which would hold up every other process.
    with (
        open_database(Settings().with_options(home=service.folder / "home")) as engine,
        engine.begin() as held,
    ):
        held.exec_driver_sql("BEGIN EXCLUSIVE")
        process.send_signal(signal.SIGSTOP)
    eventually(lambda: service.sql(lapsed))
    assert statuses(service) == ["running"]
    process.kill()
    process.wait()
    assert statuses(service) == ["cancelled"]
    assert service.command("prune").code == 0
    assert [*service.folder.glob("cache/**/arm-*"), *temporary.glob("twinrun*")] == []


@pytest.mark.slow
@pytest.mark.docker
@pytest.mark.parametrize("following", ["prune", "run"])
def test_its_containers_go_with_the_next_command(docker_service, following):
    service = docker_service
    service.set(keep_images_days=36500)
    process = stuck(service)
    [left] = eventually(lambda: [each["Id"] for each in service.containers() if each["Ports"]])
    process.kill()
    process.wait()
    if following == "prune":
        service.set(cache=service.folder / "cache")
        assert service.command("prune", "--dry-run").code == 0
        assert [each["Id"] for each in service.containers()] == [left]
        assert service.command("prune", "--json").json["leftovers"]["containers"] == 1
    else:
        stuck(service)
    assert left not in [each["Id"] for each in service.containers()]
    assert statuses(service)[-1] == "cancelled"


def test_only_a_command_that_is_gone_or_whose_lease_ran_out_loses_its_run(
    tmp_path, database_url, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    settings = Settings().with_options(home=tmp_path, database_url=database_url, lease_seconds=3600)
    leases = {"killed": 600, "suspended": -1, "far": 600, "silent": -1}
    ids = {name: str(number) * 4 for number, name in enumerate([*leases, "worker"])}
    with open_database(settings) as engine, lifelines.held("suspended"):
        for name, seconds in leases.items():
            Workers(engine).renew(name, "host", takes_runs=False, seconds=seconds)
            Claim(engine, ids[name], name).begin(a_run(ids[name], status="running", verdict=None))
        Path(tmp_path, "twinrun-killed.alive").touch()
        Workers(engine).renew("worker", "host", takes_runs=True, seconds=-1)
        with engine.begin() as connection:
            run = a_run(ids["worker"], status="running", verdict=None)
            add_run(connection, run, order={}, worker="worker", owner="its own")

        def ended(settings):
            with open_database(settings):
                return {name for name, id in ids.items() if Store(engine).progress(id).status == "cancelled"}

        # PostgreSQL has started within the lease, so the silent one may be about to come back.
        assert ended(settings) == ({"killed"} if database_url else {"killed", "silent"})
        eventually(lambda: ended(settings.with_options(lease_seconds=1)) == {"killed", "silent"}, 30)
        assert Claim(engine, ids["worker"], "worker").job("owner") == "its own"
