"""Encryption at rest. Each voice has a key of its own, wrapped in the site's.

So a rotation rewrites only those small keys, at a stroke, and erasing one makes every stale copy of its voice useless.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from streamsv.errors import InputError
from streamsv.store.database import Database, StoreError
from streamsv.store.keys import Key, Keyring
from streamsv.store.schema import data_keys, site, voiceprints
from streamsv.store.scrub import scrub_keys

log = logging.getLogger(__name__)

SPEAKER, WATCHED = "voiceprint ", "watchlist entry "
"""An owner is one of these and an id."""

_ID_BYTES = 8
_COUNTS = select(site.c.enrolments, site.c.erasures, site.c.watchlist)
_KEY_ID = select(site.c.key_id)


class MissingKeyError(StoreError):
    """The site's key is not to be had, so that no voice can be read, or none may be written."""


class Changes(NamedTuple):
    """How many changes the store has had of each kind."""

    enrolments: int
    erasures: int
    watchlist: int


class Change:
    """A transaction that may alter voices. There is one at a time, across all workers."""

    def __init__(self, connection: Connection, key: Key | None) -> None:
        self.connection = connection
        self._key = key
        self.has_erased = False

    def wrap(self, owner: str, own: Key) -> bytes:
        """Encrypt a voice's own key under the site's."""
        assert self._key
        return bytes.fromhex(self._key.id) + self._key.seal(own.secret, owner)

    def seal(self, owner: str, plain: bytes) -> bytes:
        """Encrypt a voice under a new key of its own. Any earlier one must have been dropped."""
        self.connection.execute(insert(data_keys), {"owner": owner, "wrapped": self.wrap(owner, own := Key())})
        return own.seal(plain, owner)

    def drop_keys(self, owners: Sequence[str], erasing: bool = True) -> None:
        """Delete voices' keys. If that is `erasing` them, no trace may stay in the database's files."""
        if self.connection.execute(delete(data_keys).where(data_keys.c.owner.in_(owners))).rowcount and erasing:
            self.connection.execute(update(site).values(needs_scrub=True))
            self.has_erased = True


class Vault:
    """Encrypts and decrypts voices. It refuses to open without the site's key."""

    def __init__(self, database: Database, keyring: Keyring) -> None:
        self.database = database
        self.keyring = keyring
        database.migrate(self._take_first_key)
        self.check_key()

    def changes(self) -> Changes:
        """Return the counts from which a worker learns what others have done."""
        with self.database.transaction() as connection:
            return Changes(*connection.execute(_COUNTS).one())

    def check_key(self) -> None:
        """Raise MissingKeyError unless the site's present key is in the settings or in the key file."""
        with self.database.transaction() as connection:
            self._kept_key(connection.scalar(_KEY_ID))

    @contextmanager
    def change(self, kind: Literal["enrolments", "erasures", "watchlist"]) -> Iterator[Change]:
        """Begin a change. An erasure needs no key, so a worker that has lost it can still erase."""
        with self.database.transaction(write=True) as connection:
            connection.execute(update(site).values({kind: site.c[kind] + 1}))
            change = Change(connection, None if kind == "erasures" else self._kept_key(connection.scalar(_KEY_ID)))
            yield change
        if change.has_erased:
            self._try_to_scrub()

    def open(self, owner: str, wrapped: bytes, sealed: bytes) -> bytes:
        """Decrypt a voice. Raises InputError if its row is damaged, and StoreError only if no row could be read."""
        return self._unwrap(owner, wrapped).open(sealed, owner)

    def rotate(self) -> Key:
        """Move to the first supplied key, or to a new one in the key file."""
        rewrap = update(data_keys).where(data_keys.c.owner == bindparam("of"))
        with self.change("enrolments") as locked:
            connection = locked.connection
            key = self.keyring.first(new=True)
            change = Change(connection, key)
            rewrapped = []
            for owner, wrapped in connection.execute(select(data_keys)).all():
                try:
                    rewrapped.append({"of": owner, "wrapped": change.wrap(owner, self._unwrap(owner, wrapped))})
                except StoreError:
                    raise
                except InputError as error:
                    log.warning("left as it is: %s", error)
            if rewrapped:
                connection.execute(rewrap, rewrapped)
            connection.execute(update(site).values(key_id=key.id, needs_scrub=True))
        self._try_to_scrub()
        return key

    def _unwrap(self, owner: str, wrapped: bytes) -> Key:
        if not (key := self.keyring.find(wrapped[:_ID_BYTES].hex())):
            self.check_key()
            raise InputError(f"{owner} is damaged: it names a key that is not the site's")
        return Key(key.open(wrapped[_ID_BYTES:], owner))

    def _kept_key(self, key_id: str | None) -> Key:
        """Return a key that a restart would find too, since nothing may be sealed under any other."""
        if key_id and self.keyring.is_kept(key_id) and (key := self.keyring.find(key_id)):
            return key
        where = self.keyring.file or "the setting `key`"
        raise MissingKeyError(f"wrong key: the store {self.database.name} needs key {key_id}, which is not in {where}")

    def _try_to_scrub(self) -> None:
        try:
            scrub_keys(self.database)
        except StoreError as error:
            log.warning("erased keys are still in the database's files, and a worker will keep trying: %s", error)

    def _take_first_key(self, connection: Connection) -> None:
        """Give a store that has no key its first, and seal any voiceprints from before there were keys."""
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
