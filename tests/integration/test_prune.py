"""`twinrun prune`, on runs that the stand-in really made."""

import os
import secrets
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import func, select

from tests.records import a_run
from tests.standin.installs import GAINS_A_TENTH, HARMLESS, LOSES_A_TENTH
from twinrun.runtimes import shelves as folders
from twinrun.runtimes.base import Shelf
from twinrun.runtimes.docker import images, shelves
from twinrun.runtimes.process.runtime import SHELVES
from twinrun_service import pruning
from twinrun_service.execution.heartbeat import Heartbeat
from twinrun_service.pages.report import report
from twinrun_service.store import Store, open_database, tables
from twinrun_service.store.claims import Claim

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def hub_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


def prune(bench, days, dry_run=False):
    return pruning.prune(bench.settings, dry_run=dry_run, now=datetime.now(UTC) + timedelta(days=days))


def holdings(bench):
    files = sorted(path.name for path in (bench.settings.home / "artifacts").rglob("*") if path.is_file())
    with open_database(bench.settings) as engine, engine.connect() as connection:
        counts = [
            connection.scalar(select(func.count()).select_from(t)) for t in (tables.samples, tables.prompts)
        ]
    return files, *counts


def with_a_clip(bench, run):
    (clips := bench.settings.artifacts_of(run.id) / "clips").mkdir()
    (clips / "a.flac").write_bytes(b"12345")
    return run


@pytest.mark.usefixtures("in_memory")
def test_each_kind_goes_at_its_age_and_the_verdict_stays(bench, database_url):
    bench.set(database_url=database_url, reuse_days=0, keep_logs_days=30, max_passes=1)
    run = with_a_clip(bench, bench.run(LOSES_A_TENTH, suites=["gsm8k"]))
    whole = holdings(bench)
    planned = prune(bench, 91, dry_run=True)
    assert holdings(bench) == whole
    assert (planned.audio.bytes, planned.logs.count, planned.samples.count) == (5, 2, whole[1])
    assert prune(bench, 13).audio.runs == []
    assert (prune(bench, 15).audio, holdings(bench)[0]) == (planned.audio, ["after-1.log", "before-1.log"])
    assert (prune(bench, 31).logs, holdings(bench)) == (planned.logs, ([], *whole[1:]))
    assert (prune(bench, 91).samples, holdings(bench)) == (planned.samples, ([], 0, 0))
    with open_database(bench.settings) as engine:
        kept = Store(engine).run(run.id)
        page = report(Store(engine), kept, bench.settings.artifacts_of(run.id))
    assert kept == run.model_copy(update={"pruned": ["audio", "logs", "samples"]})
    assert "have been pruned" in page
    bench.set(reuse_days=1000)
    assert bench.target(HARMLESS, suites=["gsm8k"]).arms.before.reused is None


def test_a_download_that_was_killed_goes(bench, hub_cache):
    (blobs := hub_cache / "models--org--m" / "blobs").mkdir(parents=True)
    for name in ("whole", "killed.incomplete"):
        (blobs / name).touch()
        os.utime(blobs / name, (0, 0))
    (blobs / "growing.incomplete").touch()
    prune(bench, 0, dry_run=True)
    assert prune(bench, 0).leftovers.downloads == 1
    assert sorted(file.name for file in blobs.iterdir()) == ["growing.incomplete", "whole"]


@pytest.mark.usefixtures("in_memory")
def test_a_baseline_stays_whole_until_it_is_replaced_or_too_old(bench):
    bench.set(keep_logs_days=0, keep_samples_days=0, keep_audio_days=0)
    first = with_a_clip(bench, bench.run(HARMLESS, suites=["gsm8k"]))
    second = bench.run(HARMLESS, suites=["gsm8k"])
    done = prune(bench, 1)
    assert (done.baselines, done.samples.runs, done.logs.runs, done.audio.runs) == (
        [first.id],
        [second.id],
        [second.id],
        [],
    )
    assert bench.target(HARMLESS, suites=["gsm8k"]).arms.before.reused.run == first.id
    fresh = bench.run(HARMLESS, suites=["gsm8k"], fresh=True)
    assert prune(bench, 1).baselines == [fresh.id]
    assert prune(bench, 31).samples.runs == [fresh.id]


@pytest.mark.usefixtures("in_memory")
def test_a_baseline_is_not_replaced_by_two_that_each_have_a_part(bench):
    runs = [
        bench.run(HARMLESS, suites=suites, fresh=True)
        for suites in (["loads", "gsm8k"], ["loads"], ["gsm8k"])
    ]
    assert prune(bench, 1).baselines == sorted(run.id for run in runs)


@pytest.mark.usefixtures("in_memory")
def test_a_run_under_way_keeps_its_files_and_the_baseline_that_it_may_have_chosen(bench):
    first = bench.run(HARMLESS)
    live = a_run(status="running", verdict=None, targets=[], created_at=datetime.now(UTC))
    with open_database(bench.settings) as engine:
        Claim(engine, live.id, "a worker").begin(live)
    (log := bench.settings.artifacts_of(live.id) / "t" / "before-1.log").parent.mkdir(parents=True)
    log.touch()
    assert (prune(bench, 365).baselines, log.exists()) == ([first.id], True)


def only_the_shelves(monkeypatch, *names):
    """The engine is shared with other tests, whose shelves are not this one's to delete."""
    listed = shelves._volumes
    monkeypatch.setattr(shelves, "_volumes", lambda e: {k: v for k, v in listed(e).items() if k in names})


@pytest.mark.docker
def test_shelves_go_with_stocks_answers(bench, engine, monkeypatch):
    on_the_engine, in_the_cache = (Shelf(secrets.token_hex(8), writable=True) for _ in range(2))
    for _ in range(3):
        shelves.mounted(engine, on_the_engine)
    with folders.opened(bench.settings.cache / SHELVES, in_the_cache) as files:
        (files / "recording").touch()
    bench.set(runtime="docker", keep_images_days=1000)
    only_the_shelves(monkeypatch, on_the_engine.name)
    ours = {"label": f"twinrun.shelf={on_the_engine.name}"}
    assert (prune(bench, 29).shelves, len(engine.volumes.list(filters=ours))) == ([], 2)
    assert prune(bench, 31).shelves == sorted([on_the_engine.name, in_the_cache.name])
    assert (engine.volumes.list(filters=ours), files.exists()) == ([], False)


@pytest.mark.docker
def test_patched_images_go_unless_a_run_may_need_them(bench, engine, standin_image, monkeypatch):
    bench.image = standin_image
    bench.set(runtime="docker")
    unused, wanted = runs = [bench.run(edit) for edit in (HARMLESS, GAINS_A_TENTH)]
    ids = [run.targets[0].arms.after.image_digest for run in runs]
    # The engine is shared with other tests, whose images are not this one's to delete.
    listed = images.patched_images
    only_the_shelves(monkeypatch)
    monkeypatch.setattr(
        images, "patched_images", lambda node: {id: at for id, at in listed(node).items() if id in ids}
    )
    assert prune(bench, 13).images == []
    assert {image.id for image in prune(bench, 15, dry_run=True).images} == set(ids)
    with open_database(bench.settings) as database:
        with Heartbeat(database, 600, takes_runs=False):
            assert prune(bench, 15).images == []
        later = datetime.now(UTC) + timedelta(minutes=1)
        live = a_run(status="queued", verdict=None, targets=[], created_at=later, patch=wanted.patch)
        Claim(database, live.id, "a worker").begin(live)
    assert [image.id for image in prune(bench, 15).images] == [unused.targets[0].arms.after.image_digest]
    assert {image.id for image in engine.images.list("twinrun-patched")} & set(ids) == {ids[1]}
    assert engine.images.get(standin_image)


def test_the_command_and_what_is_said_of_a_pruned_run(bench, service):
    bench.set(max_passes=1)
    run = bench.run(LOSES_A_TENTH, suites=["gsm8k"])
    # With no days of reuse every shelf goes, so the cache must not be the user's.
    service.set(reuse_days=0, cache=bench.settings.cache)
    assert service.command("prune", "--keep-logs-days", "-1").code == 2
    now = "--keep-logs-days", "0", "--keep-samples-days", "0"
    assert "logs: 2 files of 1 runs" in service.command("prune", "--dry-run", *now).out
    assert service.command("prune", "--json", *now).json["samples"]["runs"] == [run.id]
    assert "pruned" in service.command("show", run.id, "--samples").err
    service.serve("--no-worker")
    assert "regressed" in service.api.get(f"runs/{run.id}/comment").text
    assert "logs and samples have been pruned" in service.api.get(f"{service.url}/runs/{run.id}").text
    assert "pruned" in service.api.get(f"runs/{run.id}/answers").json()["detail"]
