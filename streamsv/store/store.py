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
from streamsv.store.speakers import Speakers
from streamsv.store.vault import Vault
from streamsv.store.watchlist import StoredWatchlist

DAY = 86_400


class Store:
    """Threads may share it. Every method of its parts raises StoreError if the database fails."""

    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        keyring = Keyring(settings.key, None if settings.database else settings.data / "streamsv.key")
        self.database, self.clock = Database(settings.data, settings.database), clock
        self.vault, self.audit = Vault(self.database, keyring), Audit(self.database, clock)
        self.speakers = Speakers(self.vault, self.audit, clock)
        self.watchlist = StoredWatchlist(self.vault, self.audit, clock)
        self.outcomes = Outcomes(self.database, self.audit, clock)

    def model(self, model_id: str) -> Bundle:
        with self.database.transaction() as connection:
            return stored_model(connection, model_id)

    def purge(self, days: float, actor: str) -> Iterator[int]:
        """Erase the voiceprints that have gone unused for so long, and as old a part of the audit trail.

        It goes in short steps, and gives the count of voiceprints in each.
        """
        before = max(self.clock() - days * DAY, 0)
        while n_erased := self.speakers.purge(before, actor):
            yield n_erased
        while self.audit.purge(before):
            yield 0

    def rotate_key(self, actor: str) -> str:
        key_id = self.vault.rotate().id
        self.audit.note(AuditEntry(actor, "rotate_key", key_id))
        return key_id

    def close(self) -> None:
        self.database.close()
