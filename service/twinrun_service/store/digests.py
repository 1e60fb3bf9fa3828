"""What the pages show of many runs at once, each in a fixed number of queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Engine, Exists, ScalarSelect, Select, exists, select

from twinrun.records.results import RunResult, RunSummary, TargetResult
from twinrun.records.verdicts import Verdict
from twinrun.reports.titles import Gist, gist
from twinrun_service.store import tables
from twinrun_service.store.claims import OPEN
from twinrun_service.store.rows import fields_of
from twinrun_service.store.runs import RunProgress, targets_of

_runs, _jobs, _targets = tables.runs, tables.jobs, tables.targets
_RUNS_AT_ONCE = 200
_SUMMARY = [_runs.c[name] for name in RunSummary.model_fields]


@dataclass(frozen=True)
class Digests:
    engine: Engine

    def under_way(self, limit: int) -> list[tuple[RunSummary, RunProgress]]:
        """Those that run, then the queue in its order."""
        query = select(*_SUMMARY, _jobs.c.progress).join(_jobs).where(_runs.c.status.in_(OPEN))
        query = query.order_by(_runs.c.status == "queued", _runs.c.created_at).limit(limit)
        with self.engine.connect() as connection:
            rows = connection.execute(query).mappings().all()
        return [
            (
                RunSummary(**fields_of(row, "progress")),
                RunProgress(status=row["status"], **row["progress"] or {}),
            )
            for row in rows
        ]

    def unscheduled(self, verdicts: Sequence[Verdict], since: datetime, limit: int) -> list[RunResult]:
        """Errors last, and otherwise the latest first. Without bad input, and what has been run again."""
        sound = _runs.c.body[("problem", "bad_input")].as_boolean().is_not(True)
        where = _runs.c.schedule.is_(None), _runs.c.verdict.in_(verdicts), _runs.c.created_at >= since
        query = select(_runs).where(*where, sound, ~_answered())
        order = _runs.c.verdict == Verdict.ERROR, _runs.c.created_at.desc()
        return self._in_full(query.order_by(*order).limit(limit))

    def targets(self, runs: Sequence[RunSummary]) -> dict[str, list[TargetResult]]:
        with self.engine.connect() as connection:
            return targets_of(connection, [run.id for run in runs])

    def gists(self, runs: Sequence[RunSummary]) -> dict[str, Gist]:
        batches = (runs[at : at + _RUNS_AT_ONCE] for at in range(0, len(runs) or 1, _RUNS_AT_ONCE))
        return {id: gist(targets) for some in batches for id, targets in self.targets(some).items()}

    def last_tests(self, fixes: Sequence[str]) -> dict[str, RunResult]:
        """By fix, its last run that could have shown whether it is needed."""
        query = select(_runs).where(_runs.c.id.in_([_last_test(fix) for fix in fixes]))
        return {str(run.fix): run for run in self._in_full(query)}

    def is_repeatable(self, run_id: str) -> bool:
        """The service has no order for a run of the command line."""
        query = select(_jobs.c.order.is_not(None)).where(_jobs.c.run_id == run_id)
        with self.engine.connect() as connection:
            return bool(connection.scalar(query))

    def _in_full(self, query: Select[Any]) -> list[RunResult]:
        with self.engine.connect() as connection:
            rows = connection.execute(query).mappings().all()
            targets = targets_of(connection, [row["id"] for row in rows])
        return [RunResult(**fields_of(row), targets=targets[row["id"]]) for row in rows]


def _answered() -> Exists:
    """By a later run of the same title that served all that this one did. Harm needs a definite verdict."""
    later, mine, theirs = _runs.alias(), tables.arms.alias(), tables.arms.alias()
    alike = [
        mine.c.body[key].as_string().is_not_distinct_from(theirs.c.body[key].as_string())
        for key in ("model", "args")
    ]
    again = exists().where(
        theirs.c.run_id == later.c.id, theirs.c.target == mine.c.target, theirs.c.role == mine.c.role, *alike
    )
    left_out = exists().where(mine.c.run_id == _runs.c.id, ~again.correlate_except(theirs))
    definite = later.c.verdict.in_([verdict for verdict in Verdict if verdict.exit_code in (0, 1)])
    return exists().where(
        later.c.created_at > _runs.c.created_at,
        later.c.title == _runs.c.title,
        definite | ((_runs.c.verdict == Verdict.ERROR) & later.c.verdict.is_not(None)),
        ~left_out.correlate_except(mine),
    )


def _last_test(fix: str) -> ScalarSelect[str]:
    """Stock against stock is no test of a fix, and nor are controls that it left unharmed."""
    run = _runs.alias()
    meant = select(_targets.c.name).where(
        _targets.c.run_id == run.c.id, ~_targets.c.body["control"].as_boolean()
    )
    tests = (run.c.verdict != Verdict.NO_HARM) | meant.exists()
    query = select(run.c.id).where(run.c.fix == fix, run.c.verdict.is_not(None), ~run.c.null, tests)
    return query.order_by(run.c.created_at.desc()).limit(1).scalar_subquery()
