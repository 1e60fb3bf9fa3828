"""Values as rows and back, and what SQLite and PostgreSQL spell differently."""

import zlib
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, RowMapping, Table, func, select
from sqlalchemy.dialects import postgresql, sqlite

from twinrun.records.values import Value


def row_of(table: Table, value: Value, without: set[str] | None = None) -> dict[str, Any]:
    columns = {name: getattr(value, name) for name in type(value).model_fields if name in table.c}
    return columns | {"body": value.model_dump(mode="json", exclude=set(columns) | (without or set()))}


def fields_of(row: RowMapping, *without: str) -> dict[str, Any]:
    return {**row.get("body", {}), **{key: row[key] for key in row if key not in (*without, "body")}}


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def take_turns(connection: Connection, name: str) -> None:
    """After a write: wait until no other transaction is past this point. SQLite has one writer anyway."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(f"twinrun {name}".encode()))))


def now(connection: Connection) -> datetime:
    """By the database's clock, since those of several machines differ."""
    if connection.dialect.name == "sqlite":
        return datetime.now(UTC)
    moment: datetime = connection.execute(select(func.clock_timestamp())).scalar_one()
    return moment.astimezone(UTC)
