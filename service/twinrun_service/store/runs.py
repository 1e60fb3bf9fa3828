"""Write runs as they go, and read them back whole."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Engine, RowMapping, Table, func, insert, select, update
from sqlalchemy.dialects import postgresql, sqlite

from twinrun.errors import BadInput
from twinrun.results import NoiseFloor, Role, RunResult, RunSummary, TargetResult
from twinrun.samples import Sample
from twinrun.values import Value
from twinrun_service.store import tables

_SHORTEST_PREFIX = 4
_SAMPLES_AT_ONCE = 1000


class StoredSample(Sample):
    target: str
    role: Role
    attempt: int


@dataclass(frozen=True)
class Store:
    engine: Engine

    def begin(self, run: RunResult) -> None:
        with self.engine.begin() as connection:
            connection.execute(insert(tables.runs), _row(tables.runs, run, without={"targets"}))

    def add_target(self, run_id: str, target: TargetResult) -> None:
        with self.engine.begin() as connection:
            position = connection.scalar(select(func.count()).where(tables.targets.c.run_id == run_id))
            row = _row(tables.targets, target, without={"arms", "suites", "deltas"})
            connection.execute(insert(tables.targets), row | {"run_id": run_id, "position": position})
            parts: list[tuple[Table, Value, dict[str, Any]]] = [
                *((tables.arms, arm, {"role": role}) for role, arm in target.arms.by_role()),
                *((tables.suites, suite, {"position": i}) for i, suite in enumerate(target.suites)),
                *((tables.deltas, delta, {"position": i}) for i, delta in enumerate(target.deltas)),
            ]
            for table, value, key in parts:
                connection.execute(
                    insert(table), _row(table, value) | key | {"run_id": run_id, "target": target.name}
                )

    def end(self, run: RunSummary) -> None:
        outcome = run.model_dump(include={"status", "verdict", "finished_at"})
        with self.engine.begin() as connection:
            connection.execute(update(tables.runs).where(tables.runs.c.id == run.id).values(outcome))

    def history(self, limit: int) -> list[RunSummary]:
        columns = [tables.runs.c[name] for name in RunSummary.model_fields]
        query = select(*columns).order_by(tables.runs.c.created_at.desc()).limit(limit)
        with self.engine.connect() as connection:
            return [RunSummary(**_fields(row)) for row in connection.execute(query).mappings()]

    def run(self, reference: str) -> RunResult:
        """By its id, or by the start of it."""
        with self.engine.connect() as connection:
            run = _find(connection, reference)
            targets: dict[str, dict[str, Any]] = {
                row["name"]: _fields(row, "run_id", "position") | {"arms": {}, "suites": [], "deltas": []}
                for row in _rows(connection, tables.targets, run["id"], "position")
            }
            for row in _rows(connection, tables.arms, run["id"], "role"):
                if row["target"] in targets:
                    targets[row["target"]]["arms"][row["role"]] = _fields(row, "run_id", "target", "role")
            for table in (tables.suites, tables.deltas):
                for row in _rows(connection, table, run["id"], "position"):
                    if row["target"] in targets:
                        targets[row["target"]][table.name].append(
                            _fields(row, "run_id", "target", "position")
                        )
        return RunResult.model_validate(_fields(run) | {"targets": list(targets.values())})

    def samples(self, run_id: str, **equal: str) -> Iterator[StoredSample]:
        """In the order answered. `equal` narrows them by `target`, `suite` or `question`."""
        samples = tables.samples
        query = (
            select(samples, tables.prompts.c.text)
            .join(tables.prompts)
            .where(samples.c.run_id == run_id, *(samples.c[name] == value for name, value in equal.items()))
            .order_by(samples.c.id)
            .limit(_SAMPLES_AT_ONCE)
        )
        last = 0
        while True:
            # In pages, so that a slow reader does not hold SQLite's lock against a run that is writing.
            with self.engine.connect() as connection:
                rows = connection.execute(query.where(samples.c.id > last)).mappings().all()
            if not rows:
                return
            last = rows[-1]["id"]
            for row in rows:
                yield StoredSample(**_fields(row, "id", "run_id", "text") | {"prompt": row["text"]})


@dataclass(frozen=True)
class RunArchive:
    engine: Engine
    run_id: str

    def keep(self, target: str, role: Role, attempt: int, samples: Sequence[Sample]) -> None:
        if not samples:
            return
        hashes = {
            s.prompt: hashlib.sha256(s.prompt.encode(errors="surrogatepass")).hexdigest() for s in samples
        }
        key = {"run_id": self.run_id, "target": target, "role": role, "attempt": attempt}
        rows = [_row(tables.samples, sample) | key | {"prompt": hashes[sample.prompt]} for sample in samples]
        upsert = sqlite.insert if self.engine.name == "sqlite" else postgresql.insert
        with self.engine.begin() as connection:
            # Sorted, so that two runs take PostgreSQL's row locks in the same order.
            prompts = [{"sha256": hashes[text], "text": text} for text in sorted(hashes)]
            connection.execute(upsert(tables.prompts).on_conflict_do_nothing(), prompts)
            connection.execute(insert(tables.samples), rows)

    def noise_floor(self, fingerprint: str) -> NoiseFloor | None:
        """From the latest run of stock against stock in which both arms were sound."""
        runs, suites, arms = tables.runs, tables.suites, tables.arms
        unsound = select(arms).where(
            arms.c.run_id == suites.c.run_id, arms.c.target == suites.c.target, arms.c.status != "sound"
        )
        query = (
            select(suites)
            .join(runs, runs.c.id == suites.c.run_id)
            .where(runs.c.null, suites.c.fingerprint == fingerprint, suites.c.flip_rate.is_not(None))
            .where(~unsound.exists())
            .order_by(runs.c.created_at.desc())
            .limit(1)
        )
        with self.engine.connect() as connection:
            row = connection.execute(query).first()
        if row is None:
            return None
        return NoiseFloor(run=row.run_id, flip_rate=row.flip_rate, unstable=row.body["unstable"])


def _row(table: Table, value: Value, without: set[str] | None = None) -> dict[str, Any]:
    columns = {name: getattr(value, name) for name in type(value).model_fields if name in table.c}
    return columns | {"body": value.model_dump(mode="json", exclude=set(columns) | (without or set()))}


def _fields(row: RowMapping, *keys: str) -> dict[str, Any]:
    fields = {name: value for name, value in row.items() if name not in (*keys, "body")}
    for name, value in fields.items():
        if isinstance(value, datetime):
            # SQLite keeps no time zone.
            fields[name] = value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    return {**row.get("body", {}), **fields}


def _rows(connection: Connection, table: Table, run_id: str, order: str) -> Sequence[RowMapping]:
    query = select(table).where(table.c.run_id == run_id).order_by(table.c[order])
    return connection.execute(query).mappings().all()


def _find(connection: Connection, reference: str) -> RowMapping:
    rows: Sequence[RowMapping] = []
    if len(reference) >= _SHORTEST_PREFIX and reference.isalnum():
        query = select(tables.runs).where(tables.runs.c.id.startswith(reference.lower())).limit(2)
        rows = connection.execute(query).mappings().all()
    if not rows:
        raise BadInput(f"There is no run {reference}. `twinrun runs` lists them.")
    if len(rows) > 1:
        raise BadInput(f"More than one run's id starts with {reference}. Give more of it.")
    return rows[0]
