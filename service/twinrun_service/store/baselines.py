"""Mark a target's sound stock arms for reuse, and find them again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, Row, func, insert, select

from twinrun.records.results import Reuse, Role, TargetResult
from twinrun.runs.baselines import Baseline
from twinrun.runs.journal import Account, Asked, Entry, Step
from twinrun_service.store import tables
from twinrun_service.store.rows import now
from twinrun_service.store.runs import Store

_baselines = tables.baselines


@dataclass(frozen=True)
class StoredBaselines:
    engine: Engine
    artifacts_of: Callable[[str], Path]
    since: dict[Role, datetime]
    """For each arm that may be reused, the oldest answers that will do."""
    trusted_since: datetime | None = None

    def has(self, role: Role, keys: Sequence[str]) -> bool:
        return self._latest(role, keys) is not None

    def find(self, role: Role, keys: Sequence[str]) -> Baseline | None:
        if (arm := self._latest(role, keys)) is None:
            return None
        query = select(_baselines).filter_by(run_id=arm.run_id, target=arm.target, role=arm.role)
        with self.engine.connect() as connection:
            rows = connection.execute(query.where(_baselines.c.key.in_(keys))).all()
        if len(rows) < len(keys):
            return None
        account, store = Account.model_validate(rows[0].body["account"]), Store(self.engine)
        passes = []
        for each in (each for row in rows for each in row.body["passes"]):
            step = Step(role=arm.role, attempt=1, account=account, asked=Asked.model_validate(each["asked"]))
            samples = store.step_samples(arm.run_id, arm.target, each["step"])
            # They may have been pruned a moment ago.
            if len(samples) != each["samples"]:
                return None
            passes.append(Entry(step, samples))
        origin = Reuse(run=arm.run_id, asked_at=rows[0].asked_at)
        return Baseline(origin, account, passes, self.artifacts_of(arm.run_id))

    def _latest(self, role: Role, keys: Sequence[str]) -> Row[Any, Any, Any] | None:
        if role not in self.since:
            return None
        arm = _baselines.c.run_id, _baselines.c.target, _baselines.c.role
        query = (
            select(*arm)
            .where(_baselines.c.key.in_(keys), _baselines.c.asked_at >= self.since[role])
            .group_by(*arm)
            .having(func.count() == len(keys))
            .order_by(func.max(_baselines.c.stored_at).desc(), _baselines.c.role.desc())
        )
        with self.engine.connect() as connection:
            return connection.execute(query.limit(1)).first()


def add_baselines(connection: Connection, run_id: str, target: TargetResult) -> None:
    """While the target's journal is still there."""
    keyed = [(role, suite.name, key) for suite in target.suites for role, key in suite.sample_keys.items()]
    if not keyed:
        return
    own = {"run_id": run_id, "target": target.name}
    journal = connection.execute(select(tables.journal).filter_by(**own).order_by("step"))
    steps = {row.step: Step.model_validate(row.body) for row in journal}
    counting = select(tables.samples.c.step, func.count()).filter_by(**own).group_by("step")
    counts = dict(connection.execute(counting).all())
    began = connection.execute(select(tables.runs.c.created_at).filter_by(id=run_id)).scalar_one()
    arms, stored_at = dict(target.arms.by_role()), now(connection)
    for role, suite, key in keyed:
        arm = arms[role]
        counted = {attempt.number for attempt in arm.attempts if not attempt.superseded}
        its_own = {number: step for number, step in steps.items() if step.role == role}
        passes = [
            {"step": number, "samples": counts.get(number, 0), "asked": step.asked.model_dump(mode="json")}
            for number, step in its_own.items()
            if step.asked and step.asked.suite == suite and step.asked.whole and step.attempt in counted
        ]
        account = its_own[max(its_own)].account.model_dump(mode="json", exclude={"events"})
        moments = {"asked_at": arm.reused.asked_at if arm.reused else began, "stored_at": stored_at}
        body = {"account": account, "passes": passes}
        connection.execute(insert(_baselines), own | moments | {"role": role, "key": key, "body": body})
