"""The folder that stock keeps on a node for the arms that are held to it."""

import secrets
from contextlib import closing, suppress
from datetime import UTC, datetime

import pytest

from tests.conftest import eventually
from tests.standin import installs
from twinrun.errors import ProofFailed
from twinrun.runtimes import shelves
from twinrun.runtimes.base import Launch, Shelf
from twinrun.runtimes.docker.runtime import DockerRuntime
from twinrun.runtimes.process.runtime import ProcessRuntime

STOCK, AFTER = Shelf("ab", writable=True), Shelf("ab", writable=False)


@pytest.fixture(params=["process", pytest.param("docker", marks=pytest.mark.docker)])
def on_the_shelf(request, tmp_path):
    name = secrets.token_hex(8)
    if request.param == "docker":
        engine = request.getfixturevalue("engine")
        image = installs.make_image(engine, f"twinrun-test:{name}", "USER 1234")
        runtime = DockerRuntime("tests", tmp_path, print)
    else:
        runtime, image = ProcessRuntime(tmp_path, print), request.getfixturevalue("standin_venv")

    def run(code, writable):
        script = f"import os, pathlib\nfile = pathlib.Path(os.environ['TWINRUN_SHELF'], 'a')\n{code}"
        log, shelf = tmp_path / f"{secrets.token_hex(4)}.log", Shelf(name, writable)
        with runtime.start(Launch(build, log, probe=script.encode(), shelf=shelf)) as running:
            eventually(lambda: running.exit_code() is not None)
            return running.log().strip()

    with closing(runtime):
        build = runtime.stock(image, [], [])
        yield run
    if request.param == "docker":
        installs.remove_image(engine, image)
        for volume in engine.volumes.list(filters={"label": f"twinrun.shelf={name}"}):
            volume.remove()


def test_after_reads_what_stock_wrote_and_no_later_arm_reads_what_after_wrote(on_the_shelf):
    assert on_the_shelf("file.write_text('stock')", writable=True) == ""
    assert on_the_shelf("print(file.read_text())", writable=False) == "stock"
    with suppress(ProofFailed):
        assert "Read-only" in on_the_shelf("file.write_text('after')", writable=False)
    assert on_the_shelf("print(file.exists() and file.read_text())", writable=False) in ("stock", "False")


def write(folder, shelf, name, text="1"):
    with shelves.opened(folder, shelf) as files:
        (files / name).write_text(text)
    return files


def test_a_file_that_after_adds_is_noticed(tmp_path):
    files = write(tmp_path, STOCK, "a")
    with pytest.raises(ProofFailed, match="files/b changed"):
        write(tmp_path, AFTER, "b")
    assert list(files.iterdir()) == []


def test_another_stock_arm_may_add_files_but_excuses_no_change(tmp_path):
    write(tmp_path, STOCK, "a")
    with shelves.opened(tmp_path, AFTER):
        write(tmp_path, STOCK, "b")
    with shelves.opened(tmp_path, STOCK) as files:
        with shelves.opened(tmp_path, AFTER):
            (files / "c").touch()
        with pytest.raises(ProofFailed, match="files/a changed"):
            write(tmp_path, AFTER, "a", "22")


def test_what_a_killed_run_left_is_not_shown(tmp_path):
    (write(tmp_path, STOCK, "a") / "half").touch()
    with shelves.opened(tmp_path, AFTER) as files:
        assert list(files.iterdir()) == []


def test_a_shelf_is_pruned_by_its_last_use(tmp_path):
    files = write(tmp_path, STOCK, "a")
    assert shelves.prune(tmp_path, datetime(2020, 1, 1, tzinfo=UTC), dry_run=False) == []
    later = datetime(2200, 1, 1, tzinfo=UTC)
    with shelves.opened(tmp_path, STOCK):
        assert shelves.prune(tmp_path, later, dry_run=False) == []
    assert (shelves.prune(tmp_path, later, dry_run=True), files.exists()) == (["ab"], True)
    assert (shelves.prune(tmp_path, later, dry_run=False), files.exists()) == (["ab"], False)
