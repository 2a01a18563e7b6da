"""Opening SQLite or PostgreSQL, and bringing its tables up to date."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError

from streamsv.errors import InputError
from streamsv.store.schema import REVISION

_LOCK_SECONDS = 5
_MIGRATION_LOCK = 0x73747276
_POSTGRESQL_SCHEME = re.compile(r"postgres(ql)?(\+\w+)?://")
_LIBPQ_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 5, "keepalives_interval": 5, "tcp_user_timeout": 20_000}
"""With these, a lost server is not waited for without end."""
_BEGIN = f"BEGIN; SET LOCAL lock_timeout = '{_LOCK_SECONDS}s'; SET LOCAL idle_in_transaction_session_timeout = '60s'"
"""With these timeouts, nor is a frozen worker. They go with each BEGIN, as a pooler keeps no setting for longer."""


class StoreError(InputError):
    """The store cannot be read or written just now."""


def _configure_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # `transaction` says BEGIN itself, so that it covers reads and DDL too.
    for pragma in ("foreign_keys = ON", "secure_delete = ON", "synchronous = FULL"):
        connection.execute(f"PRAGMA {pragma}")


def _sqlite(path: Path) -> Engine:
    """Open the file with the default rollback journal, which unlike a write-ahead log keeps no deleted voiceprint."""
    if not path.exists():
        path.touch(0o600)
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": _LOCK_SECONDS}, hide_parameters=True)
    event.listen(engine, "connect", _configure_sqlite)
    return engine


def _postgresql(url: str) -> tuple[Engine, str]:
    """Return the engine and the database's name, for any URL that libpq reads. No error repeats the URL."""
    try:
        from psycopg import ProgrammingError
        from psycopg.conninfo import conninfo_to_dict
    except ImportError as error:
        raise InputError("PostgreSQL needs psycopg: install streamsv with its [postgres] extra") from error

    bad_url = InputError("`database` must look like postgresql://USER:PASSWORD@HOST/NAME, percent-encoded")
    if not (scheme := _POSTGRESQL_SCHEME.match(url)):
        raise bad_url
    try:
        given = conninfo_to_dict(f"postgresql://{url[scheme.end() :]}")
    except (ProgrammingError, ValueError):
        raise bad_url from None
    if "@" in f"{given.get('host')}{given.get('dbname')}" or re.search(r"[^\d,]", str(given.get("port", ""))):
        raise bad_url  # Part of a password has been taken for something else, which errors would show.
    # A pooler may hand each transaction to another connection, which would not know a prepared statement.
    options = {**_LIBPQ_DEFAULTS, **given, "prepare_threshold": None, "autocommit": True}
    engine = create_engine("postgresql+psycopg://", connect_args=options, hide_parameters=True)
    return engine, str(given.get("dbname", ""))


class Database:
    """SQLite in `folder`, unless there is a `url`. Without `create`, it must exist already. Threads may share it."""

    def __init__(self, folder: Path, url: str | None, create: bool) -> None:
        self.is_sqlite = not url
        self._create = create
        self.name = str(folder / "streamsv.db")
        try:
            if create:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if url:
                self._engine, self.name = _postgresql(url)
            elif create or Path(self.name).exists():
                self._engine = _sqlite(Path(self.name))
            else:
                raise self._missing()
        except OSError as error:
            raise StoreError(f"cannot keep a store in {folder}: {error.strerror}") from error

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Connection]:
        """Commit on leaving, or roll back. Any failure of the database is raised as StoreError."""
        try:
            with self._engine.connect() as connection:
                self._begin(connection, write)
                yield connection
                connection.commit()
        except DBAPIError as error:
            first_line = str(error.orig).partition("\n")[0]
            raise StoreError(f"cannot use the store {self.name}: {first_line}") from None

    def migrate(self, then: Callable[[Connection], None]) -> None:
        """If the tables are not today's, make them so, and call `then` in the same transaction."""
        with self.transaction() as connection:
            if inspect(connection).has_table("alembic_version"):
                if connection.scalar(text("SELECT version_num FROM alembic_version")) == REVISION:
                    return
            elif not self._create:
                raise self._missing()
        from alembic import command, config, util  # It is slow to import, and seldom needed.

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

    def _begin(self, connection: Connection, write: bool) -> None:
        """Say BEGIN, in one round trip. If the server has closed the connection meanwhile, say it on a new one."""
        if self.is_sqlite:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            return
        try:
            connection.exec_driver_sql(_BEGIN)
        except DBAPIError as error:
            if not error.connection_invalidated:
                raise
            connection.rollback()
            connection.exec_driver_sql(_BEGIN)

    def _missing(self) -> StoreError:
        return StoreError(
            f"there is no store in {self.name}; check --data and --config. "
            "Only `enroll`, `speakers import` and `serve` make a new one"
        )
