"""A whole store as one encrypted file, which either kind of database can take in. docs/storage.md has the format."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import Column, Connection, insert, select

from streamsv.errors import InputError
from streamsv.models.bundle import Bundle
from streamsv.store.audit import AuditEntry, Record, insert_records, latest_records
from streamsv.store.database import StoreError
from streamsv.store.keys import Key, private_file, read_keys
from streamsv.store.models import keep_model
from streamsv.store.schema import audit, opt_outs, speakers, watchlist
from streamsv.store.speakers import ERASURES, WITH_VOICEPRINTS, Speaker, insert_speaker
from streamsv.store.store import Store
from streamsv.store.vault import SPEAKER, WATCHED
from streamsv.store.watchlist import WITH_VOICES, Entry, insert_entry

_MAGIC = b"streamsv export 1\n"
_ROWS = 200
_MAX_PAGE_BYTES = 2**30  # a model may hold a large network


class _Page(msgspec.Struct, omit_defaults=True):
    """A part of an export. A model comes before what needs it. An empty page ends the file."""

    model: dict[str, bytes] = {}
    opt_outs: list[tuple[str, float]] = []
    speakers: list[tuple[Speaker, int, bytes]] = []
    watchlist: list[tuple[Entry, bytes]] = []
    audit: list[Record] = []

    def counts(self) -> Counter[str]:
        return Counter({name: len(getattr(self, name)) for name in ("speakers", "opt_outs", "watchlist", "audit")})


def key_beside(path: Path) -> Path:
    """Name the file that holds an export's key."""
    return Path(f"{path}.key")


def _pages_of(store: Store, skip: Callable[[str], None]) -> Iterator[_Page]:
    """Give the whole store, but for damaged voices, which `skip` is told of."""
    sent: set[str] = set()

    def batches(query: Any, id: Column[Any]) -> Iterator[list[Any]]:
        last = ""
        while True:
            with store.database.transaction() as connection:
                rows = list(connection.execute(query.where(id > last).order_by(None).order_by(id).limit(_ROWS)))
            if not rows:
                return
            yield rows
            last = rows[-1][0]

    def models_for(rows: list[Any]) -> Iterator[_Page]:
        for model in {row.model for row in rows} - sent:
            sent.add(model)
            yield _Page(model=dict(store.model(model).files))

    def decrypted(kind: str, rows: list[Any]) -> Iterator[tuple[Any, bytes]]:
        for row in rows:
            try:
                yield row, store.vault.open(kind + row.id, row.wrapped, row.sealed)
            except StoreError:
                raise
            except InputError as error:
                skip(str(error))

    for rows in batches(WITH_VOICEPRINTS, speakers.c.id):
        yield from models_for(rows)
        if voiceprints := [(Speaker(*row[:-3]), row.format, plain) for row, plain in decrypted(SPEAKER, rows)]:
            yield _Page(speakers=voiceprints)
    for rows in batches(WITH_VOICES, watchlist.c.id):
        yield from models_for(rows)
        if entries := [(Entry(*row[:-2]), plain) for row, plain in decrypted(WATCHED, rows)]:
            yield _Page(watchlist=entries)
    for rows in batches(select(opt_outs), opt_outs.c.speaker):
        yield _Page(opt_outs=[(row.speaker, row.time) for row in rows])
    for rows in batches(select(audit), audit.c.id):
        yield _Page(audit=[Record(*row) for row in rows])
    yield _Page()


def export(store: Store, path: Path, actor: str, skip: Callable[[str], None]) -> Counter[str]:
    """Write the store under a new key, which goes beside the file. Returns the count of each kind of row."""
    if taken := [file for file in (path, key_beside(path)) if file.exists()]:
        raise InputError(f"{taken[0]} exists already")
    store.audit.note(AuditEntry(actor, "export", ""))
    key = Key()
    counts = Counter[str]()
    with private_file(key_beside(path)) as key_file, private_file(path) as file:
        key_file.write(key.line)
        file.write(_MAGIC)
        for number, page in enumerate(_pages_of(store, skip)):
            sealed = key.seal(msgspec.msgpack.encode(page), f"page {number} of the export")
            file.writelines([len(sealed).to_bytes(4), sealed])
            counts += page.counts()
    return counts


def _read(path: Path, key_file: Path) -> Iterator[_Page]:
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise InputError(f"{path} is not an export that this streamsv can read")
        if not (keys := read_keys(key_file)):
            raise InputError(f"{key_file} holds no key")
        for number in itertools.count():
            size = int.from_bytes(file.read(4))
            if not 0 < size <= _MAX_PAGE_BYTES or len(sealed := file.read(size)) < size:
                raise InputError(f"{path} is cut short or damaged")
            try:
                page = msgspec.msgpack.decode(keys[0].open(sealed, f"page {number} of the export"), type=_Page)
            except msgspec.DecodeError as error:
                raise InputError(f"{path} is damaged: {error}") from error
            if page == _Page():
                return
            yield page


def _present(connection: Connection, column: Column[Any], ids: list[str]) -> set[str]:
    return set(connection.scalars(select(column).where(column.in_(ids)))) if ids else set()


def import_(store: Store, path: Path, key_file: Path, actor: str, skip: Callable[[str], None]) -> Counter[str]:
    """Add an export to the store, and tell `skip` of each conflict.

    Nothing is overwritten, erased or brought back from an erasure, so a stopped import can be run again.
    """
    for _ in _read(path, key_file):  # a damaged file changes nothing
        pass
    store.audit.note(AuditEntry(actor, "import", ""))
    models: dict[str, Bundle] = {}
    counts = Counter[str]()
    for page in _read(path, key_file):
        if page.model:
            models[Bundle(page.model).fingerprint()] = Bundle(page.model)
            continue
        with store.vault.change("watchlist" if page.watchlist else "enrolments") as change:
            new = _new_in(page, change.connection, skip)
            for model in {row[0].model for rows in (new.speakers, new.watchlist) for row in rows}:
                keep_model(change.connection, models[model])
            for speaker in new.speakers:
                insert_speaker(change, *speaker)
            for entry in new.watchlist:
                insert_entry(change, *entry)
            if new.opt_outs:
                change.connection.execute(insert(opt_outs), [{"speaker": id, "time": at} for id, at in new.opt_outs])
            insert_records(change.connection, new.audit)
        counts += new.counts()
    return counts


def _new_in(page: _Page, connection: Connection, skip: Callable[[str], None]) -> _Page:
    """Return the part of a page that the store lacks and may take."""
    names = [speaker.id for speaker, _, _ in page.speakers] + [name for name, _ in page.opt_outs]
    query = select(speakers.c.id, speakers.c.revision).where(speakers.c.id.in_(names))
    revisions = {row.id: row.revision for row in connection.execute(query)}
    opted_out = _present(connection, opt_outs.c.speaker, names)
    erasures = latest_records(connection, names, ERASURES)
    new = _Page(watchlist=_new_entries(page, connection, skip))

    for speaker, format, voiceprint in page.speakers:
        if speaker.id in opted_out:
            skip(f"{speaker.id} has opted out here")
        elif speaker.id in revisions:
            if revisions[speaker.id] != speaker.revision:
                skip(f"{speaker.id} has another voiceprint here")
        elif speaker.id in erasures and erasures[speaker.id].time >= speaker.enrolled_at:
            skip(f"{speaker.id} was erased here after that voiceprint was made")
        else:
            new.speakers.append((speaker, format, voiceprint))
    for name, time in page.opt_outs:
        if name in revisions:
            skip(f"{name} opted out there, but is enrolled here; `streamsv speakers opt-out` erases the voiceprint")
        elif name not in opted_out:
            new.opt_outs.append((name, time))
    recorded = _present(connection, audit.c.id, [record.id for record in page.audit])
    new.audit = [record for record in page.audit if record.id not in recorded]
    return new


def _new_entries(page: _Page, connection: Connection, skip: Callable[[str], None]) -> list[tuple[Entry, bytes]]:
    """Return a page's watchlist entries that the store lacks and may take."""
    names = [entry.id for entry, _ in page.watchlist]
    query = select(watchlist.c.id, watchlist.c.added_at).where(watchlist.c.id.in_(names))
    added_at = {row.id: row.added_at for row in connection.execute(query)}
    removals = latest_records(connection, names, ["watchlist_remove"])
    new = []
    for entry, voice in page.watchlist:
        if entry.id in added_at:
            if added_at[entry.id] != entry.added_at:
                skip(f"the watchlist has another entry named {entry.id}")
        elif entry.id in removals and removals[entry.id].time >= entry.added_at:
            skip(f"the watchlist's entry {entry.id} was removed here after it was added")
        else:
            new.append((entry, voice))
    return new
