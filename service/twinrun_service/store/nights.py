"""Nights, and what they remember of each fix and watched target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, Engine, insert, select, update

from twinrun.records.values import Value
from twinrun_service.nightly.findings import Night, Shift
from twinrun_service.nightly.schedules import Schedule
from twinrun_service.store import tables
from twinrun_service.store.rows import fields_of, now, row_of, upsert

_nights, _schedules, _subjects, _shifts = tables.nights, tables.schedules, tables.subjects, tables.shifts


class Subject(Value):
    schedule: str
    name: str
    alarm: bool = False
    """A regression was confirmed, and it has neither recovered nor been accepted. Or a `Trouble` stands."""
    last_good: str | None = None


@dataclass(frozen=True)
class Nights:
    engine: Engine

    def last_tick(self, schedule: str, default: datetime) -> datetime:
        """A new schedule starts at `default`, and owes nothing for the time before."""
        query = select(_schedules.c.last_tick).where(_schedules.c.name == schedule)
        with self.engine.begin() as connection:
            if (known := connection.scalar(query)) is None:
                adding = upsert(connection, _schedules).values(name=schedule, last_tick=default)
                connection.execute(adding.on_conflict_do_nothing())
        return known or default

    def night(self, id: str) -> Night:
        with self.engine.connect() as connection:
            return Night(**fields_of(connection.execute(select(_nights).filter_by(id=id)).mappings().one()))

    def latest(self, schedule: str, limit: int, before: datetime | None = None) -> list[Night]:
        query = select(_nights).filter_by(schedule=schedule).order_by(_nights.c.tick.desc()).limit(limit)
        with self.engine.connect() as connection:
            rows = connection.execute(query.where(_nights.c.tick < before) if before else query)
            return [Night(**fields_of(row)) for row in rows.mappings()]

    def subjects(self, schedule: str) -> dict[str, Subject]:
        with self.engine.connect() as connection:
            rows = connection.execute(select(_subjects).filter_by(schedule=schedule)).mappings()
            return {row["name"]: Subject(**row) for row in rows}

    def alarms(self, schedule: Schedule) -> list[str]:
        known = self.subjects(schedule.name)
        return [name for name in schedule.subjects if name in known and known[name].alarm]

    def shifts(self, schedule: str | None = None) -> list[Shift]:
        """The oldest first."""
        query = select(_shifts).order_by(_shifts.c.accepted_at)
        with self.engine.connect() as connection:
            rows = connection.execute(query.filter_by(schedule=schedule) if schedule else query)
            return [Shift(**fields_of(row)) for row in rows.mappings()]

    def lay_out(self, night: Night) -> None:
        """Only the first to do so is heard, so that a night has one image."""
        unplanned = update(_nights).filter_by(id=night.id, image=None, finished_at=None)
        with self.engine.begin() as connection:
            connection.execute(unplanned.values(row_of(_nights, night)))

    def note(self, night: Night) -> None:
        with self.engine.begin() as connection:
            connection.execute(
                update(_nights).filter_by(id=night.id, finished_at=None).values(row_of(_nights, night))
            )

    def finish(self, night: Night, subjects: Sequence[Subject], notices: Mapping[str, str]) -> None:
        """Once, however many workers get here."""
        with self.engine.begin() as connection:
            moment = now(connection)
            row = row_of(_nights, night) | {"finished_at": moment}
            if not connection.execute(
                update(_nights).filter_by(id=night.id, finished_at=None).values(row)
            ).rowcount:
                return
            connection.execute(update(_schedules).filter_by(night=night.id).values(night=None))
            for subject in subjects:
                _remember(connection, subject)
            for name, text in notices.items():
                notice = {"subject": name, "text": text, "created_at": moment, "due_at": moment}
                connection.execute(insert(tables.notices), notice | {"night": night.id})

    def accept(self, shift: Shift) -> bool:
        """False while a night is under way, which would overwrite it."""
        idle = update(_schedules).filter_by(name=shift.schedule, night=None).values(night=None)
        with self.engine.begin() as connection:
            if not connection.execute(idle).rowcount:
                return False
            connection.execute(insert(_shifts), row_of(_shifts, shift))
            _remember(connection, Subject(schedule=shift.schedule, name=shift.watch, last_good=shift.image))
        return True


def begin_night(connection: Connection, night: Night, *, by_cron: bool) -> bool:
    """False if another night is under way, or if somebody else has taken this tick."""
    idle = update(_schedules).filter_by(name=night.schedule, night=None).values(night=night.id)
    if by_cron:
        idle = idle.where(_schedules.c.last_tick < night.tick).values(last_tick=night.tick)
    if not connection.execute(idle).rowcount:
        return False
    connection.execute(insert(_nights), row_of(_nights, night))
    return True


def _remember(connection: Connection, subject: Subject) -> None:
    row = subject.model_dump()
    adding = upsert(connection, _subjects).values(row)
    connection.execute(adding.on_conflict_do_update(index_elements=["schedule", "name"], set_=row))
