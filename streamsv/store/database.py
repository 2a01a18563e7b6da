"""Opening the SQLite file, and bringing its tables up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError

from streamsv.errors import InputError
from streamsv.store.schema import REVISION

_LOCK_SECONDS = 5


class StoreError(InputError):
    """The store cannot be read or written just now."""


def _configure(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # `transaction` says BEGIN itself, so that it covers reads and DDL too
    for pragma in ("foreign_keys = ON", "secure_delete = ON", "synchronous = FULL"):
        connection.execute(f"PRAGMA {pragma}")


class Database:
    """The default rollback journal is kept: unlike a write-ahead log, it leaves no copy of a deleted voiceprint."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "streamsv.db"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._path.exists():
                self._path.touch(0o600)
        except OSError as error:
            raise StoreError(f"cannot keep a store in {folder}: {error.strerror}") from error
        url = URL.create("sqlite", database=str(self._path))
        self._engine = create_engine(url, connect_args={"timeout": _LOCK_SECONDS}, hide_parameters=True)
        event.listen(self._engine, "connect", _configure)
        with self.transaction() as connection:
            versioned = inspect(connection).has_table("alembic_version")
            found = versioned and connection.scalar(text("SELECT version_num FROM alembic_version"))
        if found != REVISION:
            self._migrate()

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
        except DBAPIError as error:
            raise StoreError(f"cannot use the store {self._path}: {error.orig}") from None

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        from alembic import command, config, util  # slow to import, and seldom needed

        settings = config.Config()
        settings.set_main_option("script_location", "streamsv.store:migrations")
        with self.transaction(write=True) as settings.attributes["connection"]:
            try:
                command.upgrade(settings, "head")
            except util.CommandError as error:
                raise StoreError(f"the store {self._path} was written by a newer streamsv: {error}") from error
