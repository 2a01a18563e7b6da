"""Known fraudsters' voices."""

from collections.abc import Callable, Iterator

import msgspec
import numpy as np
from sqlalchemy import delete, insert, select

from streamsv.errors import InputError
from streamsv.models.bundle import Bundle
from streamsv.store.audit import Audit, AuditEntry
from streamsv.store.database import StoreError
from streamsv.store.models import drop_unneeded_models, keep_model
from streamsv.store.schema import data_keys, watchlist
from streamsv.store.speakers import PAGE, ConflictError
from streamsv.store.vault import WATCHED, Change, Vault
from streamsv.verify.voiceprint import Voiceprint


class Entry(msgspec.Struct, frozen=True):
    """All that is known of an entry but the voice."""

    id: str
    model: str
    speech_seconds: float
    added_at: float


_ENTRIES = select(*(watchlist.c[name] for name in Entry.__struct_fields__)).order_by(watchlist.c.id)
WITH_VOICES = _ENTRIES.add_columns(data_keys.c.wrapped, watchlist.c.sealed).join(
    data_keys, data_keys.c.owner == WATCHED + watchlist.c.id
)


def insert_entry(change: Change, entry: Entry, voice: bytes) -> None:
    """Add an entry, with its pooled statistics as little-endian float32."""
    sealed = change.seal(WATCHED + entry.id, voice)
    change.connection.execute(insert(watchlist), msgspec.structs.asdict(entry) | {"sealed": sealed})


class StoredWatchlist:
    """The watchlist's rows. An `actor` is who the audit trail names."""

    def __init__(self, vault: Vault, audit: Audit, clock: Callable[[], float]) -> None:
        self._vault = vault
        self._database = vault.database
        self._audit = audit
        self._clock = clock

    def entries(self, after: str = "", limit: int | None = None) -> list[Entry]:
        """Return the entries whose names come after this one, in order."""
        with self._database.transaction() as connection:
            return [Entry(*row) for row in connection.execute(_ENTRIES.where(watchlist.c.id > after).limit(limit))]

    def voices(self, names: list[str]) -> Iterator[tuple[Entry, np.ndarray]]:
        """Give the encoder's pooled statistics of those entries that are still there and can be decrypted."""
        for start in range(0, len(names), PAGE):
            with self._database.transaction() as connection:
                rows = connection.execute(WITH_VOICES.where(watchlist.c.id.in_(names[start : start + PAGE]))).all()
            for row in rows:
                try:
                    pooled = np.frombuffer(self._vault.open(WATCHED + row.id, row.wrapped, row.sealed), "<f4")
                except StoreError:
                    raise
                except (InputError, ValueError):
                    continue
                yield Entry(*row[:-2]), pooled

    def add(self, name: str, voiceprint: Voiceprint, model: Bundle, actor: str) -> Entry:
        """List the voice of a voiceprint that `model` made."""
        with self._vault.change("watchlist") as change:
            if change.connection.scalar(select(watchlist.c.id).where(watchlist.c.id == name)):
                raise ConflictError(f"{name} is on the watchlist already; remove it first, or choose another name")
            entry = Entry(name, keep_model(change.connection, model), voiceprint.speech_seconds, self._clock())
            insert_entry(change, entry, voiceprint.pooled.astype("<f4").tobytes())
            self._audit.write(change.connection, [AuditEntry(actor, "watchlist_add", name)])
        return entry

    def remove(self, name: str, actor: str) -> bool:
        """Erase an entry, and say whether there was one."""
        with self._vault.change("watchlist") as change:
            if found := change.connection.execute(delete(watchlist).where(watchlist.c.id == name)).rowcount:
                change.drop_keys([WATCHED + name])
                drop_unneeded_models(change.connection)
                self._audit.write(change.connection, [AuditEntry(actor, "watchlist_remove", name)])
        return bool(found)
