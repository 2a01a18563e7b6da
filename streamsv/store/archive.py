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
from streamsv.store.audit import AuditEntry, Record
from streamsv.store.keys import Key, private_file, read_keys
from streamsv.store.models import keep_model
from streamsv.store.schema import audit, opt_outs, speakers, watchlist
from streamsv.store.speakers import WITH_VOICEPRINTS, Speaker, insert_speaker
from streamsv.store.store import Store
from streamsv.store.vault import SPEAKER, WATCHED
from streamsv.store.watchlist import WITH_VOICES, Entry, insert_entry

_MAGIC = b"streamsv export 1\n"
_ROWS = 200
_MAX_PAGE_BYTES = 2**30  # a model may hold a large network


class _Page(msgspec.Struct, omit_defaults=True):
    """A model comes before what needs it. An empty page ends the file."""

    model: dict[str, bytes] = {}
    opt_outs: list[tuple[str, float]] = []
    speakers: list[tuple[Speaker, int, bytes]] = []
    watchlist: list[tuple[Entry, bytes]] = []
    audit: list[Record] = []

    def counts(self) -> Counter[str]:
        return Counter({name: len(getattr(self, name)) for name in ("speakers", "opt_outs", "watchlist", "audit")})


def key_beside(path: Path) -> Path:
    return Path(f"{path}.key")


def _pages_of(store: Store) -> Iterator[_Page]:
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

    for rows in batches(WITH_VOICEPRINTS, speakers.c.id):
        yield from models_for(rows)
        yield _Page(speakers=[(Speaker(*r[:-3]), r.format, store.vault.open(SPEAKER + r.id, *r[-2:])) for r in rows])
    for rows in batches(WITH_VOICES, watchlist.c.id):
        yield from models_for(rows)
        yield _Page(watchlist=[(Entry(*r[:-2]), store.vault.open(WATCHED + r.id, *r[-2:])) for r in rows])
    for rows in batches(select(opt_outs), opt_outs.c.speaker):
        yield _Page(opt_outs=[(row.speaker, row.time) for row in rows])
    for rows in batches(select(audit), audit.c.id):
        yield _Page(audit=[Record(*row) for row in rows])
    yield _Page()


def export(store: Store, path: Path, actor: str) -> Counter[str]:
    """Under a new key, which is written beside it."""
    if taken := [file for file in (path, key_beside(path)) if file.exists()]:
        raise InputError(f"{taken[0]} exists already")
    store.audit.note(AuditEntry(actor, "export", ""))
    key, counts = Key(), Counter[str]()
    with private_file(key_beside(path)) as key_file, private_file(path) as file:
        key_file.write(key.line)
        file.write(_MAGIC)
        for number, page in enumerate(_pages_of(store)):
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
    """Nothing is overwritten or erased, and `skip` is told of each conflict. So a stopped import can be run again."""
    for _ in _read(path, key_file):  # a damaged file changes nothing
        pass
    store.audit.note(AuditEntry(actor, "import", ""))
    models, counts = dict[str, Bundle](), Counter[str]()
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
            if new.audit:
                change.connection.execute(insert(audit), msgspec.to_builtins(new.audit))
        counts += new.counts()
    return counts


def _new_in(page: _Page, connection: Connection, skip: Callable[[str], None]) -> _Page:
    names = [speaker.id for speaker, _, _ in page.speakers] + [name for name, _ in page.opt_outs]
    query = select(speakers.c.id, speakers.c.revision).where(speakers.c.id.in_(names))
    enrolled, out = (
        {r.id: r.revision for r in connection.execute(query)},
        _present(connection, opt_outs.c.speaker, names),
    )
    query = select(watchlist.c.id, watchlist.c.added_at).where(watchlist.c.id.in_([e.id for e, _ in page.watchlist]))
    watched = {row.id: row.added_at for row in connection.execute(query)}
    for speaker, _, _ in page.speakers:
        if speaker.id in out or enrolled.get(speaker.id, speaker.revision) != speaker.revision:
            skip(f"{speaker.id} {'has opted out' if speaker.id in out else 'has another voiceprint'} here")
    for name in sorted(enrolled.keys() & dict(page.opt_outs)):
        skip(f"{name} opted out there, but is enrolled here; `streamsv speakers opt-out` erases the voiceprint")
    for entry, _ in page.watchlist:
        if watched.get(entry.id, entry.added_at) != entry.added_at:
            skip(f"the watchlist has another entry named {entry.id}")
    recorded, taken = _present(connection, audit.c.id, [record.id for record in page.audit]), out | enrolled.keys()
    return _Page(
        opt_outs=[row for row in page.opt_outs if row[0] not in taken],
        speakers=[row for row in page.speakers if row[0].id not in taken],
        watchlist=[row for row in page.watchlist if row[0].id not in watched],
        audit=[record for record in page.audit if record.id not in recorded],
    )
