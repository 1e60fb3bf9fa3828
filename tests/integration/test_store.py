import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select, text

from tests.conftest import unavailable
from tests.records import a_run
from twinrun.errors import BadInput, NodeFault
from twinrun.samples import Sample
from twinrun_service.settings import Settings
from twinrun_service.store import RunArchive, Store, open_database, tables


@pytest.fixture(scope="module")
def postgres():
    """A server of our own, on a socket in its folder and no port."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        unavailable("PostgreSQL is not installed")
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *args):
            command = [Path(initdb).resolve().with_name(program), "-D", f"{folder}/data", *args]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        shutil.chown(folder, user or os.geteuid())
        run("initdb", "--username=tests", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "start", "-l", "log", "-o", f"-h '' -k {folder} -c timezone=Asia/Tokyo")
        yield f"postgresql://tests@/postgres?host={folder}"
        run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    url = request.getfixturevalue("postgres") if request.param == "postgresql" else None
    with open_database(Settings().with_options(home=tmp_path / "100% ü?", database_url=url)) as engine:
        yield engine
        with engine.begin() as connection:
            connection.execute(tables.runs.delete())
            connection.execute(tables.prompts.delete())


def stored(database, run):
    store = Store(database)
    store.begin(run.model_copy(update={"status": "running", "verdict": None}))
    for target in run.targets:
        store.add_target(run.id, target)
    store.end(run)
    return store


def test_the_migrations_give_the_schema(database):
    with database.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_run_comes_back_whole(database):
    run = a_run(text="'; DROP TABLE runs; -- 数")
    assert stored(database, run).run(run.id) == run


def test_a_run_is_found_by_the_start_of_its_id(database):
    stored(database, a_run("abcd0000"))
    store = stored(database, a_run("abcd1111", created_at="2026-02-01T00:00:00Z"))
    assert store.run("abcd1").id == "abcd1111"
    assert [run.id for run in store.history(5)] == ["abcd1111", "abcd0000"]
    for reference, said in [("abcd", "More than one"), ("%%%%", "no run"), ("ffff", "no run")]:
        with pytest.raises(BadInput, match=said):
            store.run(reference)


def test_samples_come_back_in_order_and_share_their_prompts(database):
    store = stored(database, run := a_run())
    asked = [
        Sample(
            suite="s",
            question=str(n),
            prompt=f"p\0{n % 2}",
            answer="\0!",
            scores={"m": n},
            detail={"d": [None]},
        )
        for n in range(600)
    ]
    for role in ("before", "after"):
        RunArchive(database, run.id).keep("a", role, 1, asked)
    back = list(store.samples(run.id))
    assert [
        Sample(**sample.model_dump(exclude={"target", "role", "attempt"})) for sample in back
    ] == asked * 2
    assert [sample.role for sample in store.samples(run.id, question="7")] == ["before", "after"]
    with database.connect() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.prompts)) == 2


def test_only_a_null_run_gives_a_noise_floor(database):
    stored(database, a_run("aaaa"))
    assert RunArchive(database, "aaaa").noise_floor("f") is None
    stored(database, a_run("bbbb", null=True))
    assert RunArchive(database, "aaaa").noise_floor("f").run == "bbbb"


def test_a_database_from_a_newer_twinrun_is_left_alone(tmp_path):
    settings = Settings().with_options(home=tmp_path)
    with open_database(settings) as engine, engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(BadInput, match="newer twinrun"), open_database(settings):
        pass


def test_a_file_that_is_no_database_is_named_and_kept(tmp_path):
    (tmp_path / "twinrun.db").write_text("notes " * 100)
    with (
        pytest.raises(NodeFault, match=r"twinrun\.db.*not a database"),
        open_database(Settings().with_options(home=tmp_path)),
    ):
        pass
    assert (tmp_path / "twinrun.db").read_text() == "notes " * 100
