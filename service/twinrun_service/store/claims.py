"""The right to write to a run, which one process has at a time, and the writes that it allows."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Engine, Table, delete, func, insert, or_, select, update

from twinrun.records.results import Problem, RunResult, TargetResult, TimeSpent
from twinrun.records.values import Value
from twinrun.records.verdicts import Verdict, overall
from twinrun_service.errors import Superseded
from twinrun_service.store import tables
from twinrun_service.store.baselines import add_baselines
from twinrun_service.store.rows import now, row_of

OPEN = ("queued", "running")
UNCLAIMED = {"worker": None, "owner": None, "waiting_for": None}

_jobs, _runs = tables.jobs, tables.runs


@dataclass(frozen=True)
class Claim:
    engine: Engine
    run_id: str
    worker: str
    owner: str = field(default_factory=lambda: secrets.token_hex(8))
    """New for each try. Containers and leases carry it, so that those of an earlier try can be told."""

    def begin(self, run: RunResult) -> None:
        """Store a run that this process carries out itself, and that no worker takes."""
        with self.engine.begin() as connection:
            add_run(connection, run, worker=self.worker, owner=self.owner, claims=1)

    def take(self) -> int | None:
        """Take a queued run that no other worker has. Gives the number of this try."""
        free = or_(_jobs.c.owner.is_(None), _jobs.c.worker == self.worker)
        present = select(tables.workers).where(tables.workers.c.id == self.worker).exists()
        mine = {"worker": self.worker, "owner": self.owner, "claims": _jobs.c.claims + 1}
        taking = update(_jobs).where(_jobs.c.run_id == self.run_id, free, present).values(UNCLAIMED | mine)
        starting = update(_runs).where(_runs.c.id == self.run_id, _runs.c.status.in_(OPEN))
        with self.engine.connect() as connection:
            number = connection.scalar(taking.returning(_jobs.c.claims))
            if number is None or not connection.execute(starting.values(status="running")).rowcount:
                return None
            connection.commit()
        return int(number)

    @contextmanager
    def writing(self, **job: Any) -> Iterator[Connection]:
        """The job's row stays locked to the end, so the run cannot pass on in the middle of a write."""
        mine = update(_jobs).where(_jobs.c.run_id == self.run_id, _jobs.c.owner == self.owner)
        with self.engine.begin() as connection:
            if not connection.execute(mine.values({"owner": self.owner} | job)).rowcount:
                raise Superseded
            yield connection

    def note(self, **job: Any) -> None:
        with self.writing(**job):
            pass

    def check(self) -> None:
        if self.job("owner") != self.owner:
            raise Superseded

    def job(self, column: str) -> Any:
        with self.engine.connect() as connection:
            return connection.scalar(select(_jobs.c[column]).where(_jobs.c.run_id == self.run_id))

    def describe(self, run: RunResult) -> None:
        """As it is about to be carried out. Results for another patch than this one are dropped."""
        body = row_of(_runs, run, without={"targets"})["body"]
        with self.writing() as connection:
            known = connection.execute(select(_runs.c.body).where(_runs.c.id == self.run_id)).scalar_one()
            if any(known[key] != body[key] for key in ("patch", "margin", "alpha")):
                for table in (tables.targets, tables.samples, tables.journal):
                    connection.execute(delete(table).where(table.c.run_id == self.run_id))
            connection.execute(update(_runs).where(_runs.c.id == self.run_id).values(body=body))

    def finished_targets(self) -> dict[str, Verdict]:
        with self.engine.connect() as connection:
            return _verdicts(connection, self.run_id)

    def add_target(self, target: TargetResult) -> None:
        key = {"run_id": self.run_id, "target": target.name}
        with self.writing(node=None) as connection:
            position = connection.scalar(select(func.count()).where(tables.targets.c.run_id == self.run_id))
            row = row_of(tables.targets, target, without={"arms", "suites", "deltas"})
            connection.execute(insert(tables.targets), row | {"run_id": self.run_id, "position": position})
            parts: list[tuple[Table, Value, dict[str, Any]]] = [
                *((tables.arms, arm, {"role": role}) for role, arm in target.arms.by_role()),
                *((tables.suites, suite, {"position": i}) for i, suite in enumerate(target.suites)),
                *((tables.deltas, delta, {"position": i}) for i, delta in enumerate(target.deltas)),
            ]
            for table, value, place in parts:
                connection.execute(insert(table), row_of(table, value) | place | key)
            add_baselines(connection, self.run_id, target)
            connection.execute(delete(tables.journal).filter_by(**key))

    def end(self, problem: Problem | None = None, time: TimeSpent | None = None) -> None:
        with self.writing() as connection:
            verdicts = [*_verdicts(connection, self.run_id).values(), *([Verdict.ERROR] if problem else [])]
            close(connection, self.run_id, overall(verdicts), problem, time)


def add_run(connection: Connection, run: RunResult, **job: Any) -> None:
    connection.execute(insert(_runs), row_of(_runs, run, without={"targets"}))
    connection.execute(insert(_jobs), {"run_id": run.id, "claims": 0} | job)


def runs_for(engine: Engine, worker: str) -> list[str]:
    """The open runs of the queue that no other worker has, the oldest first."""
    free = or_(_jobs.c.owner.is_(None), _jobs.c.worker == worker)
    query = select(_runs.c.id).join(_jobs).where(_runs.c.status.in_(OPEN), _jobs.c.order.is_not(None), free)
    with engine.connect() as connection:
        return list(connection.scalars(query.order_by(_runs.c.created_at, _runs.c.id)))


def cancel(engine: Engine, run_id: str) -> bool:
    """False if the run had ended. Whoever has it finds out at its next write, and cleans up."""
    with engine.begin() as connection:
        return close(connection, run_id, None, None)


def close(
    connection: Connection,
    run_id: str,
    verdict: Verdict | None,
    problem: Problem | None,
    time: TimeSpent | None = None,
) -> bool:
    """With no verdict, the run is cancelled."""
    connection.execute(update(_jobs).where(_jobs.c.run_id == run_id).values(UNCLAIMED | {"progress": None}))
    is_open = (_runs.c.id == run_id) & _runs.c.status.in_(OPEN)
    if (body := connection.scalar(select(_runs.c.body).where(is_open))) is None:
        return False
    ended = {
        "status": "finished" if verdict else "cancelled",
        "verdict": verdict,
        "finished_at": now(connection),
        "body": body | {"problem": problem and problem.model_dump(), "time": time and time.model_dump()},
    }
    connection.execute(update(_runs).where(is_open).values(ended))
    connection.execute(delete(tables.journal).where(tables.journal.c.run_id == run_id))
    return True


def _verdicts(connection: Connection, run_id: str) -> dict[str, Verdict]:
    query = select(tables.targets.c.name, tables.targets.c.verdict).where(tables.targets.c.run_id == run_id)
    return {name: Verdict(verdict) for name, verdict in connection.execute(query)}
