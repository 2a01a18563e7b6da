"""Encryption at rest. Each voice has a key of its own, wrapped in the site's.

So a rotation rewrites only those small keys, at a stroke, and erasing one makes every stale copy of its voice useless.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from streamsv.store.database import Database, StoreError
from streamsv.store.keys import Key, Keyring
from streamsv.store.schema import data_keys, site, voiceprints

log = logging.getLogger(__name__)

SPEAKER, WATCHED = "voiceprint ", "watchlist entry "
"""An owner is one of these and an id."""

_ID_BYTES = 8
_COUNTS = select(site.c.enrolments, site.c.erasures, site.c.watchlist)
_KEY_ID = select(site.c.key_id)


class Changes(NamedTuple):
    """How many there have been of each kind."""

    enrolments: int
    erasures: int
    watchlist: int


class Change:
    """A transaction that may alter voices. There is one at a time, across all workers."""

    def __init__(self, connection: Connection, key: Key) -> None:
        self.connection, self._key = connection, key
        self.erased = False

    def wrap(self, owner: str, own: Key) -> bytes:
        return bytes.fromhex(self._key.id) + self._key.seal(own.secret, owner)

    def seal(self, owner: str, plain: bytes) -> bytes:
        """Under a new key. Any earlier one must have been dropped."""
        self.connection.execute(insert(data_keys), {"owner": owner, "wrapped": self.wrap(owner, own := Key())})
        return own.seal(plain, owner)

    def drop_keys(self, owners: Sequence[str], erasing: bool = True) -> None:
        if self.connection.execute(delete(data_keys).where(data_keys.c.owner.in_(owners))).rowcount and erasing:
            self.erased = True


class Vault:
    """Refuses to open without the site's key."""

    def __init__(self, database: Database, keyring: Keyring) -> None:
        self.database, self.keyring = database, keyring
        database.migrate(self._take_first_key)
        with database.transaction() as connection:
            self._key(connection.scalar(_KEY_ID))

    def changes(self) -> Changes:
        with self.database.transaction() as connection:
            return Changes(*connection.execute(_COUNTS).one())

    @contextmanager
    def change(self, kind: Literal["enrolments", "erasures", "watchlist"]) -> Iterator[Change]:
        with self.database.transaction(write=True) as connection:
            connection.execute(update(site).values({kind: site.c[kind] + 1}))
            yield (change := Change(connection, self._key(connection.scalar(_KEY_ID))))
        if change.erased:
            self._scrub()

    def open(self, owner: str, wrapped: bytes, sealed: bytes) -> bytes:
        return self._unwrap(owner, wrapped).open(sealed, owner)

    def rotate(self) -> Key:
        """Move to the first supplied key, or to a new one in the key file."""
        rewrap = update(data_keys).where(data_keys.c.owner == bindparam("of"))
        with self.change("enrolments") as locked:
            change = Change(connection := locked.connection, key := self.keyring.first(new=True))
            rows = connection.execute(select(data_keys)).all()
            if new := [{"of": row.owner, "wrapped": change.wrap(row.owner, self._unwrap(*row))} for row in rows]:
                connection.execute(rewrap, new)
            connection.execute(update(site).values(key_id=key.id))
        self._scrub()
        return key

    def _unwrap(self, owner: str, wrapped: bytes) -> Key:
        return Key(self._key(wrapped[:_ID_BYTES].hex()).open(wrapped[_ID_BYTES:], owner))

    def _key(self, key_id: str | None) -> Key:
        if not (key := self.keyring.find(key_id or "")):
            where = self.keyring.file or "the setting `key`"
            raise StoreError(f"wrong key: the store {self.database.name} needs key {key_id}, which is not in {where}")
        return key

    def _scrub(self) -> None:
        try:
            self.database.rewrite(data_keys.name)
        except StoreError as error:
            log.warning("erased keys stay in the database's files until the next erasure: %s", error)

    def _take_first_key(self, connection: Connection) -> None:
        """Voiceprints from before there were keys are sealed now."""
        if connection.scalar(_KEY_ID):
            return
        change = Change(connection, key := self.keyring.first())
        connection.execute(update(site).values(key_id=key.id))
        for speaker in (speakers := connection.scalars(select(voiceprints.c.speaker)).all()):
            this = voiceprints.c.speaker == speaker
            plain = connection.execute(select(voiceprints.c.sealed).where(this)).scalar_one()
            connection.execute(update(voiceprints).where(this).values(sealed=change.seal(SPEAKER + speaker, plain)))
        if self.keyring.file:
            level = logging.WARNING if speakers else logging.INFO
            log.log(level, "voiceprints are encrypted with the key in %s: back it up", self.keyring.file)
