"""A log that a full disk has cut short never decides a verdict."""

import shutil
from types import SimpleNamespace

import pytest

from tests.conftest import eventually
from tests.standin.installs import BREAKS_LOADING
from twinrun.runtimes import jobs
from twinrun.runtimes.docker import containers
from twinrun.runtimes.docker.nodes import LOCAL
from twinrun.runtimes.docker.running import RunningContainer


@pytest.mark.docker
def test_a_containers_log_is_read_from_the_engine(engine, standin_image, tmp_path):
    (log := tmp_path / "after.log").symlink_to("/dev/full")
    job = {jobs.AGENT: b"raise SystemExit('CUDA out of memory')"}
    with containers.job_container(engine, {}, standin_image, job) as container:
        running = RunningContainer(LOCAL, container, None, log, "key")
        eventually(running.exit_code)
        running.stop()
        # Reading that device would never end.
        log.unlink()
        log.touch()
        assert running.log() == log.read_text() == "CUDA out of memory\n"


def test_a_process_that_ends_beside_a_full_disk_blames_nobody(bench, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    target = bench.target(BREAKS_LOADING)
    assert target.verdict == "error"
    assert "is full" in target.reason
