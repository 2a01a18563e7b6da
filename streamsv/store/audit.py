"""The audit trail: who did what to whom, with ids and outcomes only."""

import itertools
import secrets
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, delete, insert, select

from streamsv.store.database import Database
from streamsv.store.schema import audit, site

_PAGE = 10_000


class AuditEntry(NamedTuple):
    """Something that was done, before it has a time and an id."""

    actor: str
    action: str
    subject: str
    outcome: str = "done"
    call: str | None = None


class Record(msgspec.Struct, frozen=True):
    """A row of the audit trail. Ids sort by time."""

    id: str
    time: float
    actor: str
    action: str
    subject: str
    outcome: str
    call: str | None


def _id_at(time: float) -> str:
    return f"{round(time * 1e6):014x}"


def insert_records(connection: Connection, records: Iterable[Record]) -> None:
    """Add records to the trail, in the transaction that does what they tell of."""
    if rows := [msgspec.structs.asdict(record) for record in records]:
        connection.execute(insert(audit), rows)


def latest_records(connection: Connection, subjects: Collection[str], actions: Collection[str]) -> dict[str, Record]:
    """Return the latest record of any of these actions, for each of the subjects that has one."""
    query = select(audit).where(audit.c.subject.in_(subjects), audit.c.action.in_(actions))
    return {row.subject: Record(*row) for row in connection.execute(query.order_by(audit.c.id))}


class Audit:
    """Writes and reads the trail."""

    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database = database
        self._clock = clock
        self._process = secrets.token_hex(4)
        self._count = itertools.count()

    def stamp(self, entry: AuditEntry) -> Record:
        """Give an entry the present time and a new id. Nothing is written."""
        now = self._clock()
        return Record(f"{_id_at(now)}{self._process}{next(self._count):010x}", now, *entry)

    def write(self, connection: Connection, entries: Iterable[AuditEntry]) -> None:
        """Add entries, in the transaction that does what they tell of."""
        insert_records(connection, map(self.stamp, entries))

    def note(self, entry: AuditEntry) -> None:
        """Add an entry, in a transaction of its own."""
        with self._database.transaction(write=True) as connection:
            self.write(connection, [entry])

    def has(self, record_id: str) -> bool:
        """Say whether a record was written, once any change to a voice that is under way has committed or failed."""
        with self._database.transaction(write=True) as connection:
            connection.execute(select(site.c.id).with_for_update())
            return connection.scalar(select(audit.c.id).where(audit.c.id == record_id)) is not None

    def latest(self, limit: int, before: str = "", subject: str = "", call: str = "") -> list[Record]:
        """Return records, newest first. `before` is a record's id."""
        query = select(audit).order_by(audit.c.id.desc()).limit(limit)
        if before:
            query = query.where(audit.c.id < before)
        if subject:
            query = query.where(audit.c.subject == subject)
        if call:
            query = query.where(audit.c.call == call)
        with self._database.transaction() as connection:
            return [Record(*row) for row in connection.execute(query)]

    def purge(self, before: float) -> bool:
        """Erase a page of the records from before then. Returns whether there may be more."""
        old = select(audit.c.id).where(audit.c.id < _id_at(before)).limit(_PAGE)
        with self._database.transaction(write=True) as connection:
            return connection.execute(delete(audit).where(audit.c.id.in_(old))).rowcount == _PAGE
