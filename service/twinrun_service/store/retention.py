"""What may be pruned, what is still in use, and deleting samples."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, Engine, delete, func, select, text, update

from twinrun.records.results import Kept
from twinrun_service.store import tables
from twinrun_service.store.claims import OPEN
from twinrun_service.store.rows import now

_runs, _samples, _baselines, _arms = tables.runs, tables.samples, tables.baselines, tables.arms


@dataclass(frozen=True)
class Retention:
    engine: Engine

    def ended_before(self, moment: datetime) -> list[str]:
        query = select(_runs.c.id).where(_runs.c.finished_at < moment).order_by(_runs.c.created_at)
        with self.engine.connect() as connection:
            return list(connection.scalars(query))

    def oldest_live(self) -> datetime | None:
        """When the oldest run or bisection that has not ended began."""
        queries = (
            select(func.min(table.c.created_at)).where(table.c.status.in_(OPEN))
            for table in (_runs, tables.bisections)
        )
        with self.engine.connect() as connection:
            return min(filter(None, map(connection.scalar, queries)), default=None)

    def baseline_runs(self, since: datetime, at: datetime) -> set[str]:
        """Those with answers from `since` on, which no other arm had wholly replaced `at` that time."""
        columns = (
            _baselines.c[name] for name in ("run_id", "target", "role", "asked_at", "stored_at", "key")
        )
        query = select(*columns).where(_baselines.c.asked_at >= since).order_by(_baselines.c.stored_at.desc())
        arms: dict[tuple[str, str, str, datetime, datetime], set[str]] = defaultdict(set)
        with self.engine.connect() as connection:
            for run, target, role, asked_at, stored_at, key in connection.execute(query):
                arms[run, target, role, asked_at, stored_at].add(key)
        runs, later = set(), list[tuple[datetime, set[str]]]()
        for (run, _, _, asked_at, stored_at), keys in arms.items():
            if not any(other_asked_at >= asked_at and keys <= others for other_asked_at, others in later):
                runs.add(run)
                later += [(asked_at, keys)] if stored_at < at else []
        return runs

    def images_in_use(self, since: datetime) -> set[str]:
        """Those of recent runs, and those that an open run would find if it has the same patch."""
        patch = _runs.c.body["patch"]["sha256"].as_string()
        with self.engine.connect() as connection:
            patches = set(connection.scalars(select(patch).where(_runs.c.status.in_(OPEN)))) - {None}
            wanted = _runs.c.finished_at.is_(None) | (_runs.c.finished_at >= since) | patch.in_(patches)
            query = select(_arms.c.image_digest).join(_runs, _runs.c.id == _arms.c.run_id).where(wanted)
            return set(connection.scalars(query.distinct()))

    def somebody_prepares(self) -> bool:
        """A run of the command line is stored only once its images are ready."""
        workers, jobs = tables.workers, tables.jobs
        has_a_run = select(jobs).where(jobs.c.worker == workers.c.id).exists()
        with self.engine.connect() as connection:
            present = ~workers.c.takes_runs, workers.c.expires_at > now(connection)
            return connection.execute(select(workers).where(*present, ~has_a_run)).first() is not None

    def samples_of(self, run_id: str) -> int:
        with self.engine.connect() as connection:
            return connection.execute(select(func.count()).where(_samples.c.run_id == run_id)).scalar_one()

    def mark(self, run_id: str, kind: Kept) -> None:
        with self.engine.begin() as connection:
            _mark(connection, run_id, kind)

    def delete_samples(self, run_id: str) -> None:
        with self.engine.begin() as connection:
            _mark(connection, run_id, "samples")
            connection.execute(delete(_samples).filter_by(run_id=run_id))

    def delete_unused_prompts(self) -> None:
        prompts = tables.prompts
        used = select(_samples.c.id).where(_samples.c.prompt == prompts.c.sha256).exists()
        with self.engine.begin() as connection:
            if connection.dialect.name == "postgresql":
                # A run that has just found its prompts there is about to refer to them.
                connection.execute(text("LOCK TABLE prompts IN SHARE ROW EXCLUSIVE MODE"))
            connection.execute(delete(prompts).where(~used))


def _mark(connection: Connection, run_id: str, kind: Kept) -> None:
    """A run that has lost its answers or its clips is no baseline, whatever `reuse_days` becomes."""
    its_row = update(_runs).filter_by(id=run_id)
    # This takes the row's lock.
    connection.execute(its_row.values(id=run_id))
    body = connection.execute(select(_runs.c.body).filter_by(id=run_id)).scalar_one()
    connection.execute(its_row.values(body=body | {"pruned": sorted({*body.get("pruned", []), kind})}))
    if kind != "logs":
        connection.execute(delete(_baselines).filter_by(run_id=run_id))
