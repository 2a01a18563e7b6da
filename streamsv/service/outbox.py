"""Events on disk until the broker has acknowledged them, so that neither an outage nor a restart loses one."""

import itertools
import json
import logging
import secrets
import socket
import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from streamsv.errors import InputError

log = logging.getLogger(__name__)

MAX_EVENTS = 1_000_000
"""With this many waiting, the worker takes no new calls."""

_SPEAKER = "json_extract(CAST(payload AS TEXT), '$.speaker')"
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS worker (name TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS events (number INTEGER PRIMARY KEY, topic TEXT NOT NULL, payload BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS farewells (topic TEXT PRIMARY KEY, payload BLOB NOT NULL);
COMMIT;
"""


class Letter(NamedTuple):
    number: int
    topic: str
    payload: bytes


@dataclass
class _Changes:
    """What the file has yet to hear of."""

    letters: dict[int, Letter]
    withdrawn: set[int]
    farewells: dict[str, bytes | None]


def _claim_file(folder: Path) -> sqlite3.Connection:
    """The first outbox that no running worker holds, so a restarted worker finds what it left."""
    for slot in itertools.count(1):
        path = folder / f"outbox-{slot}.db"
        try:
            path.touch(0o600)
            database = sqlite3.connect(path, timeout=0)
            database.executescript(_SCHEMA)
            return database
        except sqlite3.Error as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise InputError(f"cannot open the outbox {path}: {error}") from error
            database.close()
    raise AssertionError


class Outbox:
    """A queue of messages. If the disk fails it goes on in memory, and catches up when it can."""

    def __init__(self, folder: Path) -> None:
        self._database = database = _claim_file(folder)
        with database:
            fresh_name = f"{socket.gethostname()}-{secrets.token_hex(3)}"
            database.execute("INSERT INTO worker SELECT ? WHERE NOT EXISTS (SELECT 1 FROM worker)", [fresh_name])
            database.execute("INSERT INTO events (topic, payload) SELECT topic, payload FROM farewells")
            database.execute("DELETE FROM farewells")
        self.worker: str = database.execute("SELECT name FROM worker").fetchone()[0]
        """This outbox's owner, the same after a restart."""
        first, last = database.execute("SELECT min(number), max(number) FROM events").fetchone()
        self._last_number: int = last or 0
        self._delivered = self._erased = (first or 1) - 1
        self._changes = _Changes({}, set(), {})
        self.failing = False

    def __len__(self) -> int:
        return self._last_number - self._delivered

    def put(self, topic: str, payload: bytes) -> int:
        self._last_number += 1
        self._changes.letters[self._last_number] = Letter(self._last_number, topic, payload)
        return self._last_number

    def withdraw(self, number: int) -> None:
        """Take back a letter, unless it has gone already. Another must have been put after it."""
        self._changes.withdrawn.add(number)

    def set_farewell(self, topic: str, payload: bytes | None) -> None:
        """What to send on `topic` at the next start, should this worker die first; None cancels it."""
        self._changes.farewells[topic] = payload

    def oldest(self, count: int) -> list[Letter]:
        query = "SELECT number, topic, payload FROM events WHERE number > ? ORDER BY number"
        letters = itertools.chain(
            map(Letter._make, self._database.execute(query, [self._delivered])), self._changes.letters.values()
        )
        return list(itertools.islice((x for x in letters if x.number not in self._changes.withdrawn), count))

    def acknowledge(self, number: int) -> None:
        """The broker has every letter up to this one."""
        self._delivered = number
        for delivered in list(itertools.takewhile(lambda n: n <= number, self._changes.letters)):
            del self._changes.letters[delivered]

    def flush(self) -> None:
        """Write what has changed, in one transaction."""
        changes, database = self._changes, self._database
        if not (changes.letters or changes.withdrawn or changes.farewells or self._erased < self._delivered):
            return
        try:
            with database:
                database.execute("DELETE FROM events WHERE number <= ?", [self._delivered])
                database.executemany("INSERT INTO events VALUES (?, ?, ?)", changes.letters.values())
                database.executemany("DELETE FROM events WHERE number = ?", zip(changes.withdrawn))
                database.executemany("DELETE FROM farewells WHERE topic = ?", zip(changes.farewells))
                farewells = ((topic, payload) for topic, payload in changes.farewells.items() if payload)
                database.executemany("INSERT INTO farewells VALUES (?, ?)", farewells)
        except sqlite3.Error as error:
            if not self.failing:
                log.error("cannot write the outbox, so no new call is taken: %s", error)
            self.failing = True
        else:
            self._changes, self._erased, self.failing = _Changes({}, set(), {}), self._delivered, False

    def speakers(self) -> set[str]:
        """Those whom the waiting letters name."""
        self.flush()
        with suppress(sqlite3.Error):
            return {row[0] for row in self._database.execute(f"SELECT DISTINCT {_SPEAKER} FROM events") if row[0]}
        return set()

    def redact(self, speakers: set[str]) -> bool:
        """Take what was learnt from these voices out of the waiting letters, and all delivered ones out of the file."""
        self.flush()
        blank = "CAST(json_replace(CAST(payload AS TEXT), '$.score', NULL, '$.same_handset', NULL) AS BLOB)"
        query = f"UPDATE events SET payload = {blank} WHERE {_SPEAKER} IN (SELECT value FROM json_each(?))"
        with suppress(sqlite3.Error):
            with self._database:
                self._database.execute(query, [json.dumps(list(speakers))])
            self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return not self.failing
        return False

    def close(self) -> None:
        self.flush()
        self._database.close()
