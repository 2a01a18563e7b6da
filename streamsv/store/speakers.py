"""Speakers, from enrolment to erasure."""

import secrets
from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, bindparam, delete, exists, func, insert, select, update

from streamsv.errors import InputError
from streamsv.models.bundle import Bundle
from streamsv.store.audit import Audit, AuditEntry
from streamsv.store.database import StoreError
from streamsv.store.models import drop_unneeded_models, keep_model
from streamsv.store.schema import data_keys, opt_outs, speakers, voiceprints
from streamsv.store.vault import SPEAKER, Change, Vault
from streamsv.verify.outcomes import Decision
from streamsv.verify.voiceprint import FORMAT, Voiceprint

PAGE = 1000


class ConflictError(InputError):
    """Someone else has changed what this change rests on."""


class OptedOutError(ConflictError):
    pass


class Speaker(msgspec.Struct, frozen=True):
    """All that is known of a speaker but the voice."""

    id: str
    model: str
    revision: str
    speech_seconds: float
    consent: str | None
    enrolled_at: float
    updated_at: float
    failures: list[float]
    throttled_until: float
    used_at: float


_SPEAKERS = select(*(speakers.c[name] for name in Speaker.__struct_fields__))
WITH_VOICEPRINTS = (
    _SPEAKERS.add_columns(voiceprints.c.format, data_keys.c.wrapped, voiceprints.c.sealed)
    .join(voiceprints)
    .join(data_keys, data_keys.c.owner == SPEAKER + speakers.c.id)
)
_THIS = speakers.c.id == bindparam("name")
_ONE, _ONE_WITH_VOICEPRINT = _SPEAKERS.where(_THIS), WITH_VOICEPRINTS.where(_THIS)
_OPTED_OUT = select(opt_outs.c.time).where(opt_outs.c.speaker == bindparam("name"))


def insert_speaker(change: Change, speaker: Speaker, format: int, voiceprint: bytes) -> None:
    change.connection.execute(insert(speakers), msgspec.structs.asdict(speaker))
    sealed = change.seal(SPEAKER + speaker.id, voiceprint)
    change.connection.execute(insert(voiceprints), {"speaker": speaker.id, "format": format, "sealed": sealed})


def _find(connection: Connection, name: str) -> Speaker | None:
    row = connection.execute(_ONE, {"name": name}).first()
    return Speaker(*row) if row else None


class Speakers:
    """`actor` is who the audit trail names."""

    def __init__(self, vault: Vault, audit: Audit, clock: Callable[[], float]) -> None:
        self._vault, self._database, self._audit, self._clock = vault, vault.database, audit, clock

    def find(self, name: str) -> Speaker | None:
        with self._database.transaction() as connection:
            return _find(connection, name)

    def opted_out_at(self, name: str) -> float | None:
        with self._database.transaction() as connection:
            return connection.scalar(_OPTED_OUT, {"name": name})

    def get(self, name: str) -> tuple[Speaker, Voiceprint] | None:
        with self._database.transaction() as connection:
            row = connection.execute(_ONE_WITH_VOICEPRINT, {"name": name}).first()
        return (Speaker(*row[:-3]), self._voiceprint(row)) if row else None

    def page(self, after: str, limit: int) -> list[Speaker]:
        query = _SPEAKERS.where(speakers.c.id > after).order_by(speakers.c.id).limit(limit)
        with self._database.transaction() as connection:
            return [Speaker(*row) for row in connection.execute(query)]

    def all(self) -> Iterator[Speaker]:
        """By id, a page at a time, so that a slow reader never holds up a writer."""
        last = ""
        while page := self.page(last, PAGE):
            yield from page
            last = page[-1].id

    def latest(self, count: int) -> dict[str, str]:
        """The revision of each of the speakers most lately enrolled."""
        query = select(speakers.c.id, speakers.c.revision).order_by(speakers.c.updated_at.desc()).limit(count)
        with self._database.transaction() as connection:
            return {row.id: row.revision for row in connection.execute(query)}

    def enrolment_times(self, names: Collection[str]) -> dict[str, float]:
        """Of those that are enrolled. One who is erased and enrols again has another."""
        listed, found = list(names), dict[str, float]()
        for start in range(0, len(listed), PAGE):
            query = select(speakers.c.id, speakers.c.enrolled_at).where(speakers.c.id.in_(listed[start : start + PAGE]))
            with self._database.transaction() as connection:
                found |= {row.id: row.enrolled_at for row in connection.execute(query)}
        return found

    def voiceprints(self, names: list[str]) -> dict[str, Voiceprint]:
        """Those that are still there and readable. A claim on a damaged one will report it."""
        with self._database.transaction() as connection:
            rows = connection.execute(WITH_VOICEPRINTS.where(speakers.c.id.in_(names))).all()
        found = {}
        for row in rows:
            try:
                found[row.id] = self._voiceprint(row)
            except StoreError:
                raise
            except InputError:
                continue
        return found

    def save(
        self,
        name: str,
        voiceprint: Voiceprint,
        model: Bundle,
        replacing: str | None,
        consent: str | None,
        actor: str,
        call: str | None = None,
    ) -> None:
        """Store a voiceprint that `model` made. `replacing` is the revision it was checked against, if any."""
        now, plain = self._clock(), voiceprint.encode()
        with self._vault.change("enrolments") as change:
            connection = change.connection
            if connection.scalar(_OPTED_OUT, {"name": name}) is not None:
                raise OptedOutError("the speaker has opted out")
            if ((old := _find(connection, name)) and old.revision) != replacing:
                raise ConflictError("the speaker was enrolled or deleted meanwhile; enrol again")
            values = {"model": keep_model(connection, model), "revision": secrets.token_hex(8), "updated_at": now}
            values |= {"speech_seconds": voiceprint.speech_seconds, "used_at": now}
            if old:
                connection.execute(
                    update(speakers).where(_THIS), values | {"name": name, "consent": consent or old.consent}
                )
                change.drop_keys([SPEAKER + name], erasing=False)
                sealed = {"format": FORMAT, "sealed": change.seal(SPEAKER + name, plain)}
                connection.execute(update(voiceprints).where(voiceprints.c.speaker == name).values(sealed))
                drop_unneeded_models(connection)
            else:
                values |= {"id": name, "consent": consent, "enrolled_at": now, "failures": [], "throttled_until": 0}
                insert_speaker(change, msgspec.convert(values, Speaker), FORMAT, plain)
            self._audit.write(connection, [AuditEntry(actor, "enroll", name, Decision.ENROLLED, call)])

    def delete(self, name: str, actor: str) -> bool:
        """An opt-out stays."""
        with self._vault.change("erasures") as change:
            return bool(self._erase(change, speakers.c.id == name, actor, "delete"))

    def opt_out(self, name: str, actor: str) -> None:
        """Erase any voiceprint, and refuse to make another."""
        with self._vault.change("erasures") as change:
            self._erase(change, speakers.c.id == name, actor, "delete")
            if change.connection.scalar(_OPTED_OUT, {"name": name}) is None:
                change.connection.execute(insert(opt_outs).values(speaker=name, time=self._clock()))
                self._audit.write(change.connection, [AuditEntry(actor, "opt_out", name)])

    def opt_in(self, name: str, actor: str) -> bool:
        with self._vault.change("enrolments") as change:
            if found := change.connection.execute(delete(opt_outs).where(opt_outs.c.speaker == name)).rowcount:
                self._audit.write(change.connection, [AuditEntry(actor, "opt_in", name)])
        return bool(found)

    def count_unused(self, since: float) -> int:
        with self._database.transaction() as connection:
            return connection.execute(select(func.count()).where(speakers.c.used_at < since)).scalar_one()

    def purge(self, unused_since: float, actor: str) -> int:
        """A PAGE of them at most."""
        with self._database.transaction() as connection:
            if not connection.scalar(select(exists().where(unused := speakers.c.used_at < unused_since))):
                return 0
        with self._vault.change("erasures") as change:
            return self._erase(change, unused, actor, "purge")

    def _erase(self, change: Change, which: ColumnElement[bool], actor: str, action: str) -> int:
        connection = change.connection
        names = connection.scalars(
            select(speakers.c.id).where(which).order_by("id").limit(PAGE).with_for_update()
        ).all()
        connection.execute(delete(speakers).where(speakers.c.id.in_(names)))
        change.drop_keys([SPEAKER + name for name in names])
        drop_unneeded_models(connection)
        self._audit.write(connection, (AuditEntry(actor, action, name) for name in names))
        return len(names)

    def _voiceprint(self, row: Row[Any]) -> Voiceprint:
        return Voiceprint.decode(row.format, self._vault.open(SPEAKER + row.id, row.wrapped, row.sealed))
