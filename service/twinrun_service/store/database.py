"""Connect to the database, and bring its schema up to date."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Engine, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from twinrun.errors import BadInput, NodeFault
from twinrun_service.settings import Settings
from twinrun_service.store.workers import Workers

_BUSY_TIMEOUT_S = 60
_CONNECT_TIMEOUT_S = 10
# The first with RETURNING, which the queue needs.
_OLDEST_SQLITE = (3, 35)
_MIGRATION_LOCK = int.from_bytes(b"twinrun")
# Alembic keeps a migration's state in its modules, and a program may run in several threads.
_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def open_database(settings: Settings) -> Iterator[Engine]:
    engine = connect(settings)
    try:
        try:
            settings.home.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise NodeFault(
                f"Cannot write to {settings.home}: {error.strerror}. Set TWINRUN_HOME to another folder."
            ) from error
        _migrate(engine)
        # With no service running, nobody else would.
        Workers(engine).drop_dead_commands(settings.lease_seconds)
        yield engine
    except DBAPIError as error:
        said = " ".join(str(error.orig).split())
        raise NodeFault(f"The database {address(engine)} failed: {said}") from error
    finally:
        engine.dispose()


def require_recent_sqlite(engine: Engine) -> None:
    if engine.name == "sqlite" and sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        found, needed = (".".join(map(str, v)) for v in (sqlite3.sqlite_version_info, _OLDEST_SQLITE))
        raise BadInput(
            f"This Python has SQLite {found}, and the service needs {needed} or later. "
            "Use a Python with a newer one, such as uv's, or set TWINRUN_DATABASE_URL to PostgreSQL."
        )


def address(engine: Engine) -> str:
    """With no password, wherever the URL has it."""
    return str(engine.url.difference_update_query(["password", "sslpassword"]))


def connect(settings: Settings) -> Engine:
    try:
        url = URL.create("sqlite", database=str(settings.home / "twinrun.db"))
        if settings.database_url:
            url = make_url(settings.database_url.get_secret_value())
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "postgresql":
            return _postgresql(url, settings.lease_seconds)
        if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
            raise ArgumentError(url.drivername)
        return _sqlite(url)
    except (ArgumentError, ValueError) as error:
        raise BadInput(
            "database_url must look like sqlite:///FILE or postgresql://USER@HOST/NAME."
        ) from error
    except ImportError as error:
        raise BadInput("PostgreSQL needs a driver: install twinrun[postgresql].") from error


def _postgresql(url: URL, lease_s: float) -> Engine:
    engine = create_engine(
        url, pool_pre_ping=True, max_overflow=-1, connect_args={"connect_timeout": _CONNECT_TIMEOUT_S}
    )

    @event.listens_for(engine, "connect")
    def _connect(connection: Any, _: object) -> None:
        # A process that is paused in the middle of a write must lose its locks along with its lease.
        connection.execute(f"SET idle_in_transaction_session_timeout = {round(lease_s * 1000)}")
        connection.commit()

    return engine


def _sqlite(url: URL) -> Engine:
    options = {"timeout": _BUSY_TIMEOUT_S, "isolation_level": "IMMEDIATE"}
    engine = create_engine(url, connect_args=options, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def _connect(connection: Any, _: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def _migrate(engine: Engine) -> None:
    package = Path(__file__).parents[1]
    folder = (
        package / "migrations" if (package / "migrations").is_dir() else package.parents[1] / "migrations"
    )
    config = Config()
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    with _ONE_AT_A_TIME, engine.begin() as connection:
        if engine.name == "sqlite":
            # Python's driver opens no transaction for DDL, and an interrupted migration would stay half done.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise BadInput(
                f"The database {address(engine)} was written by a newer twinrun. Upgrade twinrun."
            ) from error
