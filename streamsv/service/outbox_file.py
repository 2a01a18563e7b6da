"""The SQLite file behind an outbox: claiming one, the worker's name in it, and tables that are in memory too."""

import hashlib
import itertools
import secrets
import socket
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path

from streamsv.errors import InputError

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS names (place TEXT PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS events (number INTEGER PRIMARY KEY, topic TEXT NOT NULL, payload BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS set_aside (number INTEGER PRIMARY KEY, topic TEXT NOT NULL, payload BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS farewells (topic TEXT PRIMARY KEY, payload BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS outcomes (record TEXT PRIMARY KEY, payload BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS enrolments (record TEXT PRIMARY KEY, payload BLOB NOT NULL);
COMMIT;
"""


def claim_file(folder: Path) -> tuple[sqlite3.Connection, str]:
    """Open the first outbox that no running worker holds, so that a restarted worker finds what it left.

    Returns it with the worker's name, which is the same after a restart, and another in a copy of the file.
    """
    for slot in itertools.count(1):
        path = folder / f"outbox-{slot}.db"
        try:
            path.touch(0o600)
            database = sqlite3.connect(path, timeout=0)
            database.executescript(_SCHEMA)
            return database, _name_in(database, path)
        except sqlite3.Error as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise InputError(f"cannot open the outbox {path}: {error}") from error
            database.close()
    raise AssertionError


def _name_in(database: sqlite3.Connection, path: Path) -> str:
    host = socket.gethostname()
    place = hashlib.sha256(ascii((host, path.resolve(), path.stat().st_ino)).encode()).hexdigest()
    with database:
        database.execute("DELETE FROM names WHERE place != ?", [place])
        database.execute("INSERT OR IGNORE INTO names VALUES (?, ?)", [place, f"{host}-{secrets.token_hex(3)}"])
    return database.execute("SELECT name FROM names").fetchone()[0]


class KeptTable(Mapping[str, bytes]):
    """A table of a `key` column and a payload. Changes are made in memory, and reach the file with `write`."""

    def __init__(self, database: sqlite3.Connection, name: str, key: str) -> None:
        self._database = database
        self._delete = f"DELETE FROM {name} WHERE {key} = ?"
        self._replace = f"INSERT OR REPLACE INTO {name} VALUES (?, ?)"
        self._rows: dict[str, bytes] = dict(database.execute(f"SELECT {key}, payload FROM {name} ORDER BY {key}"))
        self.changed: set[str] = set()
        """The keys that the file has yet to hear of. Clear it once `write` is committed."""

    def __getitem__(self, key: str) -> bytes:
        return self._rows[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def put(self, key: str, payload: bytes) -> None:
        self._rows[key] = payload
        self.changed.add(key)

    def discard(self, key: str) -> None:
        if self._rows.pop(key, None) is not None:
            self.changed.add(key)

    def write(self) -> None:
        """Write the changes, in the caller's transaction."""
        if self.changed:
            self._database.executemany(self._delete, [[key] for key in self.changed if key not in self._rows])
            self._database.executemany(self._replace, [[key, self[key]] for key in self.changed if key in self._rows])
