"""A metric over many runs, and counts of runs."""

from datetime import datetime

from sqlalchemy import Engine, func, select

from twinrun.records.values import Value
from twinrun.records.verdicts import Verdict
from twinrun_service.store import tables
from twinrun_service.store.runs import RunFilter, conditions

_runs, _deltas, _arms = tables.runs, tables.deltas, tables.arms


class Point(Value):
    run: str
    created_at: datetime
    fix: str | None
    schedule: str | None
    target: str
    suite: str
    metric: str
    unit: str
    before: float
    after: float
    delta: float
    low: float | None
    high: float | None
    verdict: Verdict
    informational: bool
    image: str
    image_digest: str | None
    """Of the after arm, before any patch."""


def points(
    engine: Engine, which: RunFilter, suite: str | None, metric: str | None, limit: int
) -> list[Point]:
    """The latest `limit`, the oldest first. With no metric, each suite's primary one."""
    after = (
        (_arms.c.run_id == _deltas.c.run_id)
        & (_arms.c.target == _deltas.c.target)
        & (_arms.c.role == "after")
    )
    where = [_deltas.c.metric == metric if metric else _deltas.c.primary]
    where += [_deltas.c[key] == value for key, value in (("target", which.target), ("suite", suite)) if value]
    # The runs are chosen first, or SQLite would sort every delta that it has.
    measured = (
        select(_deltas.c.run_id).where(_deltas.c.run_id == _runs.c.id, *where).correlate(_runs).exists()
    )
    latest = select(_runs.c.id).where(*conditions(which.model_copy(update={"target": None})), measured)
    latest = latest.order_by(_runs.c.created_at.desc(), _runs.c.id.desc()).limit(limit).correlate(None)
    query = (
        select(_deltas, _runs.c.created_at, _runs.c.fix, _runs.c.schedule, _arms.c.body.label("arm"))
        .select_from(_runs.join(_deltas, _deltas.c.run_id == _runs.c.id).join(_arms, after))
        .where(_runs.c.id.in_(latest), *where)
        .order_by(
            _runs.c.created_at.desc(), _runs.c.id.desc(), _deltas.c.target.desc(), _deltas.c.position.desc()
        )
    )
    with engine.connect() as connection:
        rows = connection.execute(query.limit(limit)).mappings().all()
    found = []
    for row in reversed(rows):
        image = {"image": row["arm"]["image"], "image_digest": row["arm"]["base_digest"]}
        fields = {**row["body"], **row, **image, "run": row["run_id"]}
        found.append(Point(**{name: fields[name] for name in Point.model_fields}))
    return found


def run_counts(engine: Engine) -> dict[tuple[str, str | None], int]:
    """By status and verdict."""
    query = select(_runs.c.status, _runs.c.verdict, func.count()).group_by(_runs.c.status, _runs.c.verdict)
    with engine.connect() as connection:
        return {(status, verdict): count for status, verdict, count in connection.execute(query)}
