"""Connect to the database, and bring its schema up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from twinrun.errors import BadInput, NodeFault
from twinrun_service.settings import Settings

_BUSY_TIMEOUT_S = 60


@contextmanager
def open_database(settings: Settings) -> Iterator[Engine]:
    engine = _engine(settings)
    try:
        try:
            settings.home.mkdir(parents=True, exist_ok=True)
            with FileLock(settings.home / "migrations.lock"):
                _migrate(engine)
        except OSError as error:
            raise NodeFault(
                f"Cannot write to {settings.home}: {error.strerror}. Set TWINRUN_HOME to another folder."
            ) from error
        yield engine
    except DBAPIError as error:
        said = " ".join(str(error.orig).split())
        raise NodeFault(f"The database {engine.url} failed: {said}") from error
    finally:
        engine.dispose()


def _engine(settings: Settings) -> Engine:
    try:
        url = URL.create("sqlite", database=str(settings.home / "twinrun.db"))
        if settings.database_url:
            url = make_url(settings.database_url.get_secret_value())
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "postgresql":
            return create_engine(url, pool_pre_ping=True)
        if url.get_backend_name() != "sqlite":
            raise ArgumentError(url.drivername)
        engine = create_engine(url, connect_args={"timeout": _BUSY_TIMEOUT_S})
    except (ArgumentError, ValueError) as error:
        raise BadInput(
            "database_url must look like sqlite:///FILE or postgresql://USER@HOST/NAME."
        ) from error
    except ImportError as error:
        raise BadInput("PostgreSQL needs a driver: install twinrun[postgresql].") from error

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
    with engine.begin() as connection:
        if engine.name == "sqlite":
            # Python's driver opens no transaction for DDL, and an interrupted migration would stay half done.
            connection.exec_driver_sql("BEGIN")
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise BadInput(
                f"The database {engine.url} was written by a newer twinrun. Upgrade twinrun."
            ) from error
