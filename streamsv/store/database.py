"""Opening SQLite or PostgreSQL, and bringing its tables up to date."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from streamsv.errors import InputError
from streamsv.store.schema import REVISION

_LOCK_SECONDS = 5
_POSTGRESQL = {  # so that neither a lost server nor a frozen worker is waited for without end
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "5",
    "tcp_user_timeout": "20000",
    "options": f"-c lock_timeout={_LOCK_SECONDS}s -c idle_in_transaction_session_timeout=60s",
}
_MIGRATION_LOCK = 0x73747276


class StoreError(InputError):
    """The store cannot be read or written just now."""


def _configure(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # `transaction` says BEGIN itself, so that it covers reads and DDL too
    for pragma in ("foreign_keys = ON", "secure_delete = ON", "synchronous = FULL"):
        connection.execute(f"PRAGMA {pragma}")


def _sqlite(path: Path) -> Engine:
    """The default rollback journal is kept: unlike a write-ahead log, it leaves no copy of a deleted voiceprint."""
    if not path.exists():
        path.touch(0o600)
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": _LOCK_SECONDS}, hide_parameters=True)
    event.listen(engine, "connect", _configure)
    return engine


def _postgresql(address: str) -> Engine:
    """No error repeats the URL, which may hold a password."""
    try:
        url = make_url(address)
        if url.get_backend_name() not in ("postgresql", "postgres") or "@" in (url.host or ""):
            raise ArgumentError
        url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL, **url.query})
        return create_engine(url, hide_parameters=True)
    except (ArgumentError, ValueError):
        raise InputError("`database` must look like postgresql://USER:PASSWORD@HOST/NAME, percent-encoded") from None
    except ImportError as error:
        raise InputError("PostgreSQL needs psycopg: install streamsv with its [postgres] extra") from error


class Database:
    """SQLite in `folder`, unless there is a `url`. Threads may share it."""

    def __init__(self, folder: Path, url: str | None = None) -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._engine = _postgresql(url) if url else _sqlite(folder / "streamsv.db")
        except OSError as error:
            raise StoreError(f"cannot keep a store in {folder}: {error.strerror}") from error
        self.is_sqlite, self.name = not url, self._engine.url.database

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Connection]:
        with self._errors(), self._engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection

    def rewrite(self, table: str) -> None:
        """Leave no deleted row in a table's files. SQLite has overwritten them already."""
        if not self.is_sqlite:
            with self._errors(), self._engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                connection.exec_driver_sql(f"VACUUM FULL {table}")

    def migrate(self, then: Callable[[Connection], None]) -> None:
        """If the tables are not today's, make them so, and call `then` in the same transaction."""
        with self.transaction() as connection:
            versioned = inspect(connection).has_table("alembic_version")
            if versioned and connection.scalar(text("SELECT version_num FROM alembic_version")) == REVISION:
                return
        from alembic import command, config, util  # slow to import, and seldom needed

        settings = config.Config()
        settings.set_main_option("script_location", "streamsv.store:migrations")
        with self.transaction(write=True) as connection:
            if not self.is_sqlite:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "head")
            except util.CommandError as error:
                raise StoreError(f"the store {self.name} was written by a newer streamsv: {error}") from error
            then(connection)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            raise StoreError(f"cannot use the store {self.name}: {str(error.orig).partition(chr(10))[0]}") from None
