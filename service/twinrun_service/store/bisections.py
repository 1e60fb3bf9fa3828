"""Bisections that the service was asked for."""

from dataclasses import dataclass

from sqlalchemy import Connection, Engine, RowMapping, func, insert, select, update

from twinrun.runs.bisection import Bisection
from twinrun_service.errors import NotFound
from twinrun_service.orders import BisectOrder
from twinrun_service.store import tables
from twinrun_service.store.claims import OPEN
from twinrun_service.store.rows import fields_of, row_of

_bisections = tables.bisections


@dataclass(frozen=True)
class Bisections:
    engine: Engine

    def get(self, id: str) -> Bisection:
        with self.engine.connect() as connection:
            return _read(_row(connection, id))

    def order(self, id: str) -> BisectOrder:
        with self.engine.connect() as connection:
            return BisectOrder.model_validate(_row(connection, id)["order"])

    def asked_by(self, id: str) -> str | None:
        with self.engine.connect() as connection:
            name: str | None = _row(connection, id)["asked_by"]
        return name

    def under_key(self, key: str) -> str | None:
        with self.engine.connect() as connection:
            found: str | None = connection.scalar(select(_bisections.c.id).filter_by(idempotency_key=key))
        return found

    def latest(self, limit: int) -> list[Bisection]:
        query = select(_bisections).order_by(_bisections.c.created_at.desc()).limit(limit)
        with self.engine.connect() as connection:
            return list(map(_read, connection.execute(query).mappings()))

    def count_open(self) -> int:
        with self.engine.connect() as connection:
            return connection.execute(select(func.count()).where(_bisections.c.status.in_(OPEN))).scalar_one()

    def advance(self, was: Bisection, now: Bisection) -> bool:
        """False, with nothing changed, if somebody else has moved it on meanwhile."""
        its_row = update(_bisections).filter_by(id=was.id)
        with self.engine.begin() as connection:
            # This takes the row's lock.
            connection.execute(its_row.values(id=was.id))
            if unchanged := _read(_row(connection, was.id)) == was:
                connection.execute(its_row.values(row_of(_bisections, now)))
        return unchanged


def add_bisection(
    connection: Connection,
    bisection: Bisection,
    order: BisectOrder,
    key: str | None,
    asked_by: str | None = None,
) -> None:
    asked = {"order": order.model_dump(mode="json", exclude_defaults=True), "idempotency_key": key}
    connection.execute(insert(_bisections), row_of(_bisections, bisection) | asked | {"asked_by": asked_by})


def _row(connection: Connection, id: str) -> RowMapping:
    query = select(_bisections).filter_by(id=id)
    if not (id.isascii() and id.isalnum()) or (row := connection.execute(query).mappings().first()) is None:
        raise NotFound(f"There is no bisection {id}.")
    return row


def _read(row: RowMapping) -> Bisection:
    return Bisection(**fields_of(row, "order", "idempotency_key", "asked_by"))
