"""A site's store, opened."""

import time
from collections.abc import Callable, Iterator

from streamsv.models.bundle import Bundle
from streamsv.settings import Settings
from streamsv.store.audit import Audit, AuditEntry
from streamsv.store.database import Database
from streamsv.store.keys import Keyring
from streamsv.store.models import stored_model
from streamsv.store.outcomes import Outcomes
from streamsv.store.retention import DAY, retention_time, trust_clock
from streamsv.store.speakers import Speakers
from streamsv.store.vault import Vault
from streamsv.store.watchlist import StoredWatchlist


class Store:
    """The database's parts. Threads may share them, and every method raises StoreError if the database fails.

    Without `create`, a store that does not exist is an error.
    """

    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time, create: bool = True) -> None:
        keyring = Keyring(settings.key, None if settings.database else settings.data / "streamsv.key")
        self.clock = clock
        self.database = Database(settings.data, settings.database, create)
        self.vault = Vault(self.database, keyring)
        self.audit = Audit(self.database, clock)
        self.speakers = Speakers(self.vault, self.audit, clock)
        self.watchlist = StoredWatchlist(self.vault, self.audit, clock)
        self.outcomes = Outcomes(self.database, clock, settings.max_open_claims)

    def model(self, model_id: str) -> Bundle:
        """Return the store's copy of a model that some voice needs."""
        with self.database.transaction() as connection:
            return stored_model(connection, model_id)

    def purge(self, days: float, actor: str, is_automatic: bool = False) -> Iterator[int]:
        """Erase the voiceprints that have gone unused for so long, and as old a part of the audit trail.

        It goes in short steps, and gives the count of voiceprints in each. An automatic purge doubts the clock.
        """
        now = self.clock()
        if is_automatic:
            now = retention_time(self.database, now)
        else:
            trust_clock(self.database, now)
        before = max(now - days * DAY, 0)
        while n_erased := self.speakers.purge(before, actor):
            yield n_erased
        while self.audit.purge(before):
            yield 0

    def rotate_key(self, actor: str) -> str:
        """Move every voice to a new key of the site's, and return its id."""
        key_id = self.vault.rotate().id
        self.audit.note(AuditEntry(actor, "rotate_key", key_id))
        return key_id

    def close(self) -> None:
        self.database.close()
