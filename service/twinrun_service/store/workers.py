"""Which processes are alive, and what becomes of the runs of one that is not."""

from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import Connection, Engine, delete, func, select, update

from twinrun.results import Problem
from twinrun_service.store import tables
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

    def known(self) -> set[str]:
        with self.engine.connect() as connection:
            return set(connection.scalars(select(_workers.c.id)))

    def taking_runs(self) -> int:
        with self.engine.connect() as connection:
            alive = _workers.c.takes_runs, _workers.c.expires_at > now(connection)
            return connection.execute(select(func.count()).where(*alive)).scalar_one()


def _release_runs(connection: Connection) -> None:
    abandoned = _jobs.c.worker.is_not(None), _jobs.c.worker.not_in(select(_workers.c.id))
    releasing = update(_jobs).where(*abandoned).values(UNCLAIMED)
    for run_id, order in connection.execute(releasing.returning(_jobs.c.run_id, _jobs.c.order)).all():
        if order is None:
            close(connection, run_id, None, _ORPHANED)
