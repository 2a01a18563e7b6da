"""Events on disk until the broker has acknowledged them, so that neither an outage nor a restart loses one."""

import asyncio
import itertools
import logging
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from streamsv.service.outbox_file import KeptTable, claim_file

log = logging.getLogger(__name__)

MAX_EVENTS = 1_000_000
MAX_OUTCOMES = 100_000
"""With this many events waiting for the broker, or outcomes for the store, the worker takes no new calls."""
MAX_TRANSIENT = 10_000
MAX_SET_ASIDE = 1000

_FLUSH_SECONDS = 0.08  # What was delivered is deleted at least so often.
_PAGE = 500
_AFTER = "SELECT number, topic, payload FROM events WHERE number > ? ORDER BY number"
_SPEAKERS = """
    SELECT number, json_extract(CAST(payload AS TEXT), '$.speaker') FROM events
    WHERE number > ? AND number <= ? ORDER BY number LIMIT ?
"""
_WITHOUT_VOICE = "CAST(json_replace(CAST(payload AS TEXT), '$.score', NULL, '$.same_handset', NULL) AS BLOB)"


class QueuedMessage(NamedTuple):
    """An event that is waiting. Numbers rise in the order of publishing."""

    number: int
    topic: str
    payload: bytes


class Outbox:
    """A queue of messages, and what else must outlive a worker. If the disk fails, it goes on in memory."""

    def __init__(self, folder: Path) -> None:
        self._database, self.worker = claim_file(folder)
        self.farewells = KeptTable(self._database, "farewells", "topic")
        """What to send on each topic at the next start, should this worker die first."""
        self.outcomes = KeptTable(self._database, "outcomes", "record")
        self.enrolments = KeptTable(self._database, "enrolments", "record")
        self.transient: dict[str, bytes] = {}
        """The latest message on each topic that is only worth having now. These are never written."""
        self.has_news = asyncio.Event()
        """Set when there is more to deliver."""
        self.is_failing = False
        self._n_written, last = self._database.execute("SELECT count(*), max(number) FROM events").fetchone()
        self._last_number: int = last or 0
        self._unwritten: dict[int, QueuedMessage] = {}
        self._removed: set[int] = set()
        self._needs_flush = asyncio.Event()

    def __len__(self) -> int:
        """Count the messages that wait, and any that were removed from the file since the last flush."""
        return self._n_written + len(self._unwritten)

    @property
    def is_full(self) -> bool:
        return self.is_failing or len(self) >= MAX_EVENTS or len(self.outcomes) >= MAX_OUTCOMES

    def put(self, topic: str, payload: bytes) -> int:
        """Queue a message, and return its number."""
        self._last_number += 1
        self._unwritten[self._last_number] = QueuedMessage(self._last_number, topic, payload)
        self._needs_flush.set()
        return self._last_number

    def put_transient(self, topic: str, payload: bytes) -> None:
        """Queue a message for QoS 0. It replaces one that still waits on its topic, and is dropped in an outage."""
        if len(self.transient) < MAX_TRANSIENT:
            self.transient[topic] = payload
            self.has_news.set()

    def send_farewells(self) -> None:
        """Queue what a worker that died has left to be said."""
        for topic in list(self.farewells):
            self.put(topic, self.farewells[topic])
            self.farewells.discard(topic)

    def oldest(self, count: int, after: int = 0) -> list[QueuedMessage]:
        """Return the first so many messages whose numbers are above `after`."""
        written = map(QueuedMessage._make, self._database.execute(_AFTER, [after]))
        waiting = (message for message in written if message.number not in self._removed)
        unwritten = (message for message in self._unwritten.values() if message.number > after)
        return list(itertools.islice(itertools.chain(waiting, unwritten), count))

    def remove(self, numbers: Iterable[int]) -> None:
        """Drop messages that were delivered or are withdrawn, unless they are gone already."""
        for number in numbers:
            if not self._unwritten.pop(number, None):
                self._removed.add(number)

    def set_aside(self, message: QueuedMessage) -> None:
        """Move a message that cannot be delivered to the file's table `set_aside`, without what it tells of a voice."""
        self.remove([message.number])
        keep = f"INSERT INTO set_aside (topic, payload) SELECT ?, {_WITHOUT_VOICE} FROM (SELECT ? AS payload)"
        trim = "DELETE FROM set_aside WHERE number <= (SELECT max(number) FROM set_aside) - ?"
        with suppress(sqlite3.Error), self._database:
            self._database.execute(keep, [message.topic, message.payload])
            self._database.execute(trim, [MAX_SET_ASIDE])

    async def run(self) -> None:
        """Put new messages on disk, and then on their way, until cancelled."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_SECONDS):
                    await self._needs_flush.wait()
            self.flush()
            if self._needs_flush.is_set():
                self._needs_flush.clear()
                self.has_news.set()

    def flush(self) -> None:
        """Write what has changed, in one transaction."""
        tables = self.farewells, self.outcomes, self.enrolments
        if not (self._unwritten or self._removed or any(table.changed for table in tables)):
            return
        try:
            with self._database as database:
                n_deleted = database.executemany("DELETE FROM events WHERE number = ?", zip(self._removed)).rowcount
                database.executemany("INSERT INTO events VALUES (?, ?, ?)", self._unwritten.values())
                for table in tables:
                    table.write()
        except sqlite3.Error as error:
            if not self.is_failing:
                log.error("cannot write the outbox, so no new call is taken: %s", error)
            self.is_failing = True
            return
        self.is_failing = False
        self._n_written += len(self._unwritten) - n_deleted
        self._unwritten.clear()
        self._removed.clear()
        for table in tables:
            table.changed.clear()

    def speakers_by_page(self) -> Iterator[dict[int, str]]:
        """Give the speaker of each waiting message that names one, by its number. A page takes a millisecond or so."""
        self.flush()
        after = 0
        last = self._last_number
        while rows := self._database.execute(_SPEAKERS, [after, last, _PAGE]).fetchall():
            yield {number: speaker for number, speaker in rows if speaker}
            after = rows[-1][0]

    def redact(self, numbers: Iterable[int]) -> None:
        """Take what was learnt from a voice out of these messages."""
        with self._database:
            self._database.executemany(f"UPDATE events SET payload = {_WITHOUT_VOICE} WHERE number = ?", zip(numbers))

    def scrub(self) -> bool:
        """Leave no earlier form of any message in the files, and say whether that worked."""
        self.flush()
        self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return not self.is_failing

    def close(self) -> None:
        self.flush()
        self._database.close()
