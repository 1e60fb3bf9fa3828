from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select, text

from tests.records import a_run, answered, stored
from twinrun.errors import BadInput, NodeFault
from twinrun.records.samples import Sample
from twinrun_service.errors import Superseded
from twinrun_service.settings import Settings
from twinrun_service.store import Store, open_database, tables
from twinrun_service.store.archive import RunArchive
from twinrun_service.store.claims import Claim, add_run, cancel
from twinrun_service.store.fleet import Fleet
from twinrun_service.store.workers import Workers


@pytest.fixture
def database(database_url, tmp_path):
    with open_database(
        Settings().with_options(home=tmp_path / "100% ü?", database_url=database_url)
    ) as engine:
        yield engine


def begun(database, run_id="aaaa"):
    claim = Claim(database, run_id, "a worker")
    claim.begin(a_run(run_id, status="running", verdict=None))
    return claim


def test_the_migrations_give_the_schema(database):
    with database.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_run_comes_back_whole(database):
    run = a_run(text="'; DROP TABLE runs; -- 数")
    back = stored(database, run).run(run.id)
    assert back == run.model_copy(update={"finished_at": back.finished_at})
    assert back.finished_at > run.created_at


def test_a_run_is_found_by_the_start_of_its_id(database):
    stored(database, a_run("abcd0000"))
    store = stored(database, a_run("abcd1111", created_at="2026-02-01T00:00:00Z"))
    assert store.run("abcd1").id == "abcd1111"
    assert [run.id for run in store.history(5)] == ["abcd1111", "abcd0000"]
    for reference, said in [("abcd", "More than one"), ("%%%%", "no run"), ("ffff", "no run")]:
        with pytest.raises(BadInput, match=said):
            store.run(reference)


def test_samples_come_back_in_order_and_share_their_prompts(database):
    store, run = Store(database), a_run()
    archive = RunArchive(begun(database, run.id))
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
        archive.keep("a", "a setting", answered(role, asked))
    back = list(store.samples(run.id))
    assert [
        Sample(**sample.model_dump(exclude={"target", "role", "attempt"})) for sample in back
    ] == asked * 2
    assert [sample.role for sample in store.samples(run.id, question="7")] == ["before", "after"]
    with database.connect() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.prompts)) == 2


def test_only_a_null_run_gives_a_noise_floor(database):
    stored(database, a_run("aaaa"))
    assert RunArchive(Claim(database, "aaaa", "a worker")).noise_floor("f") is None
    stored(database, a_run("bbbb", null=True))
    assert RunArchive(Claim(database, "aaaa", "a worker")).noise_floor("f").run == "bbbb"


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


def test_passes_are_recalled_only_in_the_setting_that_they_were_asked_in(database):
    archive = RunArchive(begun(database))
    entries = [answered(role, [Sample(suite="s", question=role, prompt="p")]) for role in ("before", "after")]
    for entry in entries:
        archive.keep("a", "one", entry)
    assert archive.recall("a", "one") == entries
    assert archive.recall("a", "another") == []
    assert list(Store(database).samples("aaaa")) == []


def test_a_worker_whose_lease_has_passed_on_can_write_nothing(database):
    workers, run = Workers(database), a_run("aaaa", status="queued", verdict=None)
    with database.begin() as connection:
        add_run(connection, run, order={})
    workers.renew("paused", "host", takes_runs=True, seconds=-1)
    workers.renew("other", "host", takes_runs=True, seconds=600)
    old, new = Claim(database, run.id, "paused"), Claim(database, run.id, "other")
    assert (old.take(), new.take()) == (1, None)
    workers.drop_expired()
    assert (old.take(), new.take()) == (None, 2)
    for write in (
        lambda: old.add_target(run.targets[0]),
        lambda: RunArchive(old).keep("a", "a setting", answered("before", [])),
        lambda: Fleet(database).lease(old, "node", ["0"]),
        old.end,
    ):
        with pytest.raises(Superseded):
            write()
    assert Store(database).run(run.id).model_dump(include={"status", "targets"}) == {
        "status": "running",
        "targets": [],
    }


def test_a_cancelled_run_is_not_taken_again(database):
    claim = begun(database)
    Workers(database).renew(claim.worker, "host", takes_runs=True, seconds=600)
    assert cancel(database, claim.run_id)
    assert claim.take() is None
    with pytest.raises(Superseded):
        claim.end()
    assert Store(database).progress(claim.run_id).status == "cancelled"


def test_no_gpu_is_leased_twice_even_under_two_names(database):
    fleet, one, other = Fleet(database), begun(database, "aaaa"), begun(database, "bbbb")
    assert fleet.lease(one, "a", ["GPU-1", "0"])
    assert not fleet.lease(other, "a", ["0"])
    assert not fleet.lease(other, "b", ["0", "GPU-1"])
    assert fleet.lease(other, "b", ["0"])
    assert fleet.leased() == {"GPU-1", "a/0", "b/0"}


def test_results_for_another_patch_are_dropped(database):
    claim, run = begun(database), a_run("aaaa")
    claim.add_target(run.targets[0])
    claim.describe(run)
    assert list(claim.finished_targets()) == ["z"]
    claim.describe(a_run("aaaa", text="edited since"))
    assert claim.finished_targets() == {}


def test_several_threads_can_each_open_a_new_database(tmp_path):
    def runs(number):
        with open_database(Settings(home=tmp_path / str(number))) as engine:
            return Store(engine).history(1)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(runs, range(6))) == [[]] * 6
