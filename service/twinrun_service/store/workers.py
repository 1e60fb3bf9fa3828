"""Which processes are alive, and what becomes of the runs of one that is not."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Connection, Engine, delete, func, select, update

from twinrun.records.results import Problem
from twinrun_service.store import lifelines, tables
from twinrun_service.store.claims import UNCLAIMED, close
from twinrun_service.store.rows import now, upsert

_ORPHANED = Problem(message="The `twinrun run` that started it was killed or suspended.")

_workers, _jobs = tables.workers, tables.jobs


@dataclass(frozen=True)
class Workers:
    engine: Engine

    def renew(self, worker: str, host: str, *, takes_runs: bool, seconds: float) -> None:
        with self.engine.begin() as connection:
            expiry = {"expires_at": now(connection) + timedelta(seconds=seconds)}
            adding = upsert(connection, _workers).values(
                id=worker, host=host, takes_runs=takes_runs, **expiry
            )
            connection.execute(adding.on_conflict_do_update(index_elements=["id"], set_=expiry))

    def leave(self, worker: str) -> None:
        with self.engine.begin() as connection:
            connection.execute(delete(_workers).where(_workers.c.id == worker))
            _release_runs(connection)

    def drop_expired(self) -> None:
        with self.engine.begin() as connection:
            connection.execute(delete(_workers).where(_workers.c.expires_at < now(connection)))
            _release_runs(connection)

    def drop_dead_commands(self, lease_s: float | None = None) -> None:
        """End the runs of each `twinrun run` that is gone.

        Where that cannot be told from this machine, its lease decides, if `lease_s` is given.
        """
        with self.engine.connect() as connection:
            commands = connection.execute(select(_workers).where(~_workers.c.takes_runs)).all()
        for command in commands:
            if alive := lifelines.is_alive(command.id):
                continue
            with self.engine.begin() as connection:
                dropping = delete(_workers).filter_by(id=command.id)
                if alive is None:
                    if lease_s is None or _restarted_within(connection, lease_s):
                        continue
                    dropping = dropping.where(_workers.c.expires_at < now(connection))
                if connection.execute(dropping).rowcount:
                    _release_runs(connection)
            if alive is False:
                lifelines.remove(command.id)

    def known(self) -> set[str]:
        with self.engine.connect() as connection:
            return set(connection.scalars(select(_workers.c.id)))

    def taking_runs(self) -> int:
        with self.engine.connect() as connection:
            alive = _workers.c.takes_runs, _workers.c.expires_at > now(connection)
            return connection.execute(select(func.count()).where(*alive)).scalar_one()


def _restarted_within(connection: Connection, seconds: float) -> bool:
    """No lease could be renewed while the server was away."""
    if connection.dialect.name != "postgresql":
        return False
    started: datetime = connection.execute(select(func.pg_postmaster_start_time())).scalar_one()
    return now(connection) - started < timedelta(seconds=seconds)


def _release_runs(connection: Connection) -> None:
    abandoned = _jobs.c.worker.is_not(None), _jobs.c.worker.not_in(select(_workers.c.id))
    for run_id in connection.scalars(select(_jobs.c.run_id).where(*abandoned, _jobs.c.order.is_(None))).all():
        close(connection, run_id, None, _ORPHANED)
    connection.execute(update(_jobs).where(*abandoned, _jobs.c.order.is_not(None)).values(UNCLAIMED))
