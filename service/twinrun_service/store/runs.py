"""Read runs and their samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Engine, RowMapping, Table, exists, func, or_, select, tuple_

from twinrun.errors import BadInput
from twinrun.files.spool import Spool
from twinrun.records.results import Role, RunResult, RunSummary, Status, TargetResult
from twinrun.records.samples import Sample
from twinrun.records.values import Value
from twinrun.records.verdicts import Verdict
from twinrun_service.errors import NotFound
from twinrun_service.store import tables
from twinrun_service.store.rows import fields_of

_SHORTEST_PREFIX = 4
_SAMPLES_AT_ONCE = 1000
_SEARCHED_WORDS, _SEARCHED_LETTERS = 8, 200


class StoredSample(Sample):
    target: str
    role: Role
    attempt: int


class RunFilter(Value):
    status: Status | None = None
    verdict: Verdict | None = None
    fix: str | None = None
    target: str | None = None
    schedule: str | None = None
    asked_by: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    search: str | None = None
    """Words, each part of the run's title, id or asker, or of a target's name, model or module."""


class RunProgress(Value):
    status: Status
    verdict: Verdict | None = None
    message: str | None = None
    done: int | None = None
    total: int | None = None
    """Questions of the pass under way."""
    waiting: bool = False
    """A server of the run is in a scheduler's queue."""


@dataclass(frozen=True)
class Store:
    engine: Engine

    def history(
        self, limit: int, which: RunFilter | None = None, *, after: str | None = None
    ) -> list[RunSummary]:
        """The latest first, starting behind the run `after`."""
        runs = tables.runs
        query = select(*(runs.c[name] for name in RunSummary.model_fields))
        query = query.where(*conditions(which or RunFilter()))
        with self.engine.connect() as connection:
            if after is not None:
                last = connection.scalar(select(runs.c.created_at).where(runs.c.id == after))
                if last is None:
                    raise BadInput("The cursor is not one that this list gave.")
                query = query.where(tuple_(runs.c.created_at, runs.c.id) < (last, after))
            rows = connection.execute(query.order_by(runs.c.created_at.desc(), runs.c.id.desc()).limit(limit))
            return [RunSummary(**fields_of(row)) for row in rows.mappings()]

    def find(self, reference: str) -> str:
        """A run's id, from the start of it."""
        with self.engine.connect() as connection:
            return _find(connection, reference)

    def run(self, reference: str) -> RunResult:
        """By its id, or by the start of it."""
        with self.engine.connect() as connection:
            run_id = _find(connection, reference)
            # The run is read before its targets, so that a finished one has them all.
            run = connection.execute(select(tables.runs).where(tables.runs.c.id == run_id)).mappings().one()
            targets = targets_of(connection, [run_id])[run_id]
        return RunResult.model_validate(fields_of(run) | {"targets": targets})

    def progress(self, reference: str) -> RunProgress:
        runs, jobs = tables.runs, tables.jobs
        query = select(runs.c.status, runs.c.verdict, jobs.c.progress).select_from(runs.outerjoin(jobs))
        with self.engine.connect() as connection:
            row = connection.execute(query.where(runs.c.id == _find(connection, reference))).one()
        return RunProgress(status=row.status, verdict=row.verdict, **row.progress or {})

    def samples(self, run_id: str, **equal: str | int) -> Iterator[StoredSample]:
        """In the order answered. `equal` narrows them by any column, such as `target` or `question`."""
        last = 0
        # In pages, so that a slow reader does not hold SQLite's lock against a run that is writing.
        while page := self.sample_page(run_id, last, _SAMPLES_AT_ONCE, **equal):
            last = max(page)
            yield from page.values()

    def step_samples(self, run_id: str, target: str, step: int) -> Spool[Sample]:
        """Those of one pass, as its suite gave them."""
        stored = self.samples(run_id, target=target, step=step)
        return Spool(Sample(**sample.model_dump(include=set(Sample.model_fields))) for sample in stored)

    def sample_page(self, run_id: str, after: int, limit: int, **equal: str | int) -> dict[int, StoredSample]:
        """By their numbers, which `after` is one of."""
        samples = tables.samples
        narrowed = (samples.c[name] == value for name, value in equal.items())
        with self.engine.connect() as connection:
            rows = sample_rows(connection, run_id, samples.c.id > after, *narrowed, limit=limit)
        return {row["id"]: stored_sample(row) for row in rows}

    def questions(self, run_id: str, target: str, suite: str) -> list[str]:
        """In the order in which they were first answered."""
        samples = tables.samples
        query = select(samples.c.question).filter_by(run_id=run_id, target=target, suite=suite)
        with self.engine.connect() as connection:
            return list(connection.scalars(query.group_by("question").order_by(func.min(samples.c.id))))

    def samples_of(
        self, run_id: str, target: str, suite: str, questions: Sequence[str]
    ) -> list[StoredSample]:
        samples = tables.samples
        where = samples.c.target == target, samples.c.suite == suite, samples.c.question.in_(questions)
        with self.engine.connect() as connection:
            return [stored_sample(row) for row in sample_rows(connection, run_id, *where)]


def conditions(which: RunFilter) -> Iterator[ColumnElement[bool]]:
    runs, targets = tables.runs, tables.targets
    for name in ("status", "verdict", "fix", "schedule", "asked_by"):
        if (value := getattr(which, name)) is not None:
            yield runs.c[name] == value
    if which.target is not None:
        yield runs.c.id.in_(select(targets.c.run_id).where(targets.c.name == which.target))
    if which.since:
        yield runs.c.created_at >= which.since
    if which.until:
        yield runs.c.created_at < which.until
    yield from map(_mentions, (which.search or "").split()[:_SEARCHED_WORDS])


def _mentions(word: str) -> ColumnElement[bool]:
    def among(*texts: ColumnElement[Any]) -> ColumnElement[bool]:
        return or_(*(text.icontains(word[:_SEARCHED_LETTERS], autoescape=True) for text in texts))

    runs, targets, arms = tables.runs, tables.targets, tables.arms
    module = targets.c.body[("numerics", "module")].as_string()
    return or_(
        among(runs.c.title, runs.c.id, runs.c.asked_by, runs.c.schedule),
        exists().where(targets.c.run_id == runs.c.id, among(targets.c.name, module)),
        exists().where(arms.c.run_id == runs.c.id, among(arms.c.body["model"].as_string())),
    )


def sample_rows(
    connection: Connection, run_id: str, *where: ColumnElement[bool], limit: int | None = None
) -> Sequence[RowMapping]:
    samples = tables.samples
    query = (
        select(samples, tables.prompts.c.text).join(tables.prompts).where(samples.c.run_id == run_id, *where)
    )
    return connection.execute(query.order_by(samples.c.id).limit(limit)).mappings().all()


def stored_sample(row: RowMapping) -> StoredSample:
    return StoredSample(**fields_of(row, "id", "run_id", "step", "text") | {"prompt": row["text"]})


def targets_of(connection: Connection, run_ids: Sequence[str]) -> dict[str, list[TargetResult]]:
    """By run, in four queries however many there are."""
    targets: dict[tuple[str, str], dict[str, Any]] = {
        (row["run_id"], row["name"]): fields_of(row, "run_id", "position")
        | {"arms": {}, "suites": [], "deltas": []}
        for row in _rows(connection, tables.targets, run_ids, "position")
    }
    for row in _rows(connection, tables.arms, run_ids, "role"):
        if target := targets.get((row["run_id"], row["target"])):
            target["arms"][row["role"]] = fields_of(row, "run_id", "target", "role")
    for table in (tables.suites, tables.deltas):
        for row in _rows(connection, table, run_ids, "position"):
            if target := targets.get((row["run_id"], row["target"])):
                target[table.name].append(fields_of(row, "run_id", "target", "position"))
    found: dict[str, list[TargetResult]] = {run_id: [] for run_id in run_ids}
    for (run_id, _), fields in targets.items():
        found[run_id].append(TargetResult.model_validate(fields))
    return found


def _rows(connection: Connection, table: Table, run_ids: Sequence[str], order: str) -> Sequence[RowMapping]:
    query = select(table).where(table.c.run_id.in_(run_ids)).order_by(table.c[order])
    return connection.execute(query).mappings().all()


def _find(connection: Connection, reference: str) -> str:
    found: Sequence[str] = []
    if len(reference) >= _SHORTEST_PREFIX and reference.isascii() and reference.isalnum():
        # Ids are hexadecimal. A range uses the index on both databases, and LIKE does not.
        start, ids = reference.lower(), tables.runs.c.id
        query = select(ids).where(ids >= start, ids < f"{start}g", ids.startswith(start))
        found = connection.scalars(query.limit(2)).all()
    if not found:
        raise NotFound(f"There is no run {reference}. `twinrun runs` lists them.")
    if len(found) > 1:
        raise BadInput(f"More than one run's id starts with {reference}. Give more of it.")
    return found[0]
