"""The audit trail: who did what to whom, with ids and outcomes only."""

import itertools
import secrets
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, delete, insert, select

from streamsv.store.database import Database
from streamsv.store.schema import audit

_PAGE = 10_000


class AuditEntry(NamedTuple):
    actor: str
    action: str
    subject: str
    outcome: str = "done"
    call: str | None = None


class Record(msgspec.Struct):
    id: str
    time: float
    actor: str
    action: str
    subject: str
    outcome: str
    call: str | None


def _id_at(time: float) -> str:
    return f"{round(time * 1e6):014x}"


class Audit:
    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database, self._clock = database, clock
        self._process, self._count = secrets.token_hex(4), itertools.count()

    def write(self, connection: Connection, deeds: Iterable[AuditEntry]) -> None:
        """In the transaction that does them."""
        now = self._clock()
        ids = (f"{_id_at(now)}{self._process}{number:010x}" for number in self._count)
        if rows := [deed._asdict() | {"id": next(ids), "time": now} for deed in deeds]:
            connection.execute(insert(audit), rows)

    def note(self, deed: AuditEntry) -> None:
        with self._database.transaction(write=True) as connection:
            self.write(connection, [deed])

    def latest(self, limit: int, before: str = "", subject: str = "", call: str = "") -> list[Record]:
        """Newest first. `before` is a record's id."""
        tests = [(audit.c.id < before, before), (audit.c.subject == subject, subject), (audit.c.call == call, call)]
        query = select(audit).where(*(test for test, given in tests if given)).order_by(audit.c.id.desc()).limit(limit)
        with self._database.transaction() as connection:
            return [Record(*row) for row in connection.execute(query)]

    def purge(self, before: float) -> bool:
        """A page of the records from before then. Returns whether there may be more."""
        old = select(audit.c.id).where(audit.c.id < _id_at(before)).limit(_PAGE)
        with self._database.transaction(write=True) as connection:
            return connection.execute(delete(audit).where(audit.c.id.in_(old))).rowcount == _PAGE
