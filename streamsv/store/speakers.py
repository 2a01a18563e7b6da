"""Speakers, from enrolment to erasure."""

import math
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, bindparam, delete, exists, func, insert, select, update

from streamsv.errors import InputError
from streamsv.models.bundle import Bundle
from streamsv.store.audit import Audit, AuditEntry, Record, insert_records, latest_records
from streamsv.store.database import StoreError
from streamsv.store.models import drop_unneeded_models, keep_model
from streamsv.store.schema import data_keys, opt_outs, speakers, voiceprints
from streamsv.store.throttle import throttle_refusal
from streamsv.store.vault import SPEAKER, Change, Vault
from streamsv.verify.outcomes import Decision
from streamsv.verify.voiceprint import FORMAT, Voiceprint

PAGE = 1000
ERASURES = ("delete", "purge", "opt_out")
"""The audit trail's actions that erase a speaker."""


class ConflictError(InputError):
    """Someone else has changed what this change rests on."""


class OptedOutError(ConflictError):
    """The speaker may not be enrolled."""


class ThrottledError(ConflictError):
    """The speaker is throttled, so that no speech counts as verified."""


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
_ONE = _SPEAKERS.where(_THIS)
_ONE_WITH_VOICEPRINT = WITH_VOICEPRINTS.where(_THIS)
_OPTED_OUT = select(opt_outs.c.time).where(opt_outs.c.speaker == bindparam("name"))


def insert_speaker(change: Change, speaker: Speaker, format: int, voiceprint: bytes) -> None:
    """Add a new speaker, with an encoded voiceprint of that format."""
    change.connection.execute(insert(speakers), msgspec.structs.asdict(speaker))
    sealed = change.seal(SPEAKER + speaker.id, voiceprint)
    change.connection.execute(insert(voiceprints), {"speaker": speaker.id, "format": format, "sealed": sealed})


def _replace_speaker(change: Change, speaker: Speaker, voiceprint: bytes) -> None:
    """Give an enrolled speaker another voiceprint, and leave their throttle as it is."""
    changed = ("model", "revision", "speech_seconds", "consent", "updated_at", "used_at")
    values = {column: getattr(speaker, column) for column in changed}
    change.connection.execute(update(speakers).where(speakers.c.id == speaker.id).values(values))
    change.drop_keys([SPEAKER + speaker.id], erasing=False)
    sealed = change.seal(SPEAKER + speaker.id, voiceprint)
    own = voiceprints.c.speaker == speaker.id
    change.connection.execute(update(voiceprints).where(own).values(format=FORMAT, sealed=sealed))
    drop_unneeded_models(change.connection)


def _version(connection: Connection, name: str, speaker: Speaker | None) -> str | None:
    if speaker:
        return speaker.revision
    erasure = latest_records(connection, [name], ERASURES).get(name)
    return erasure.id if erasure else None


def _find(connection: Connection, name: str) -> Speaker | None:
    row = connection.execute(_ONE, {"name": name}).first()
    return Speaker(*row) if row else None


class Speakers:
    """The enrolled speakers and the opt-outs. An `actor` is who the audit trail names."""

    def __init__(self, vault: Vault, audit: Audit, clock: Callable[[], float]) -> None:
        self._vault = vault
        self._database = vault.database
        self._audit = audit
        self._clock = clock

    def find(self, name: str) -> Speaker | None:
        """Return an enrolled speaker, without the voiceprint."""
        with self._database.transaction() as connection:
            return _find(connection, name)

    def opted_out_at(self, name: str) -> float | None:
        """Return when a speaker opted out, if they have."""
        with self._database.transaction() as connection:
            return connection.scalar(_OPTED_OUT, {"name": name})

    def get(self, name: str) -> tuple[Speaker, Voiceprint] | None:
        """Return an enrolled speaker and their voiceprint."""
        with self._database.transaction() as connection:
            row = connection.execute(_ONE_WITH_VOICEPRINT, {"name": name}).first()
        return (Speaker(*row[:-3]), self._voiceprint(row)) if row else None

    def page(self, after: str, limit: int) -> list[Speaker]:
        """Return the speakers whose ids come next after this one."""
        query = _SPEAKERS.where(speakers.c.id > after).order_by(speakers.c.id).limit(limit)
        with self._database.transaction() as connection:
            return [Speaker(*row) for row in connection.execute(query)]

    def all(self) -> Iterator[Speaker]:
        """Give every speaker by id. They are read a page at a time, so that a slow reader never holds up a writer."""
        last = ""
        while page := self.page(last, PAGE):
            yield from page
            last = page[-1].id

    def latest(self, count: int) -> dict[str, str]:
        """Return the revision of each of the speakers most lately enrolled."""
        query = select(speakers.c.id, speakers.c.revision).order_by(speakers.c.updated_at.desc()).limit(count)
        with self._database.transaction() as connection:
            return {row.id: row.revision for row in connection.execute(query)}

    def enrolment_times(self, names: Collection[str]) -> dict[str, float]:
        """Return when each of those who are enrolled first was. One who is erased and enrols again has a new time."""
        listed = list(names)
        found = dict[str, float]()
        for start in range(0, len(listed), PAGE):
            query = select(speakers.c.id, speakers.c.enrolled_at).where(speakers.c.id.in_(listed[start : start + PAGE]))
            with self._database.transaction() as connection:
                found |= {row.id: row.enrolled_at for row in connection.execute(query)}
        return found

    def voiceprints(self, names: list[str]) -> dict[str, Voiceprint]:
        """Return those of the voiceprints that are still there and readable. A claim on a damaged one reports it."""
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

    def version(self, name: str) -> str | None:
        """Return what changes whenever this speaker is enrolled or erased, even while they are not enrolled."""
        with self._database.transaction() as connection:
            return _version(connection, name, _find(connection, name))

    def save(
        self,
        name: str,
        voiceprint: Voiceprint,
        model: Bundle,
        *,
        replacing: str | None,
        record: Record,
        consent: str | None = None,
        deadline: float = math.inf,
    ) -> None:
        """Store a voiceprint that `model` made, with its audit record.

        `replacing` is the speaker's `version` when the enrolment began. Nothing is committed after `deadline`, on the
        monotonic clock, as by then the enrolment has been reported as failed.
        """
        now = self._clock()
        plain = voiceprint.encode()
        with self._vault.change("enrolments") as change:
            connection = change.connection
            if connection.scalar(_OPTED_OUT, {"name": name}) is not None:
                raise OptedOutError("the speaker has opted out")
            old = _find(connection, name)
            if _version(connection, name, old) != replacing:
                raise ConflictError("the speaker was enrolled or deleted meanwhile; enrol again")
            if old and (refusal := throttle_refusal(old.throttled_until, now)):
                raise ThrottledError(refusal.detail)

            speaker = Speaker(
                id=name,
                model=keep_model(connection, model),
                revision=secrets.token_hex(8),
                speech_seconds=voiceprint.speech_seconds,
                consent=consent or (old.consent if old else None),
                enrolled_at=old.enrolled_at if old else now,
                updated_at=now,
                failures=[],
                throttled_until=0,
                used_at=max(now, old.used_at if old else 0),
            )
            if old:
                _replace_speaker(change, speaker, plain)
            else:
                insert_speaker(change, speaker, FORMAT, plain)
            insert_records(connection, [record])
            if time.monotonic() > deadline:
                raise StoreError("an enrolment was not stored, as the store took too long")

    def delete(self, name: str, actor: str) -> bool:
        """Erase a voiceprint, and say whether there was one. An opt-out stays.

        The audit trail has the request either way, which stops an enrolment that is under way.
        """
        with self._vault.change("erasures") as change:
            if self._erase(change, speakers.c.id == name, actor, "delete"):
                return True
            self._audit.write(change.connection, [AuditEntry(actor, "delete", name, Decision.NOT_ENROLLED)])
        return False

    def opt_out(self, name: str, actor: str) -> None:
        """Erase any voiceprint, and refuse to make another."""
        with self._vault.change("erasures") as change:
            self._erase(change, speakers.c.id == name, actor, "delete")
            if change.connection.scalar(_OPTED_OUT, {"name": name}) is None:
                change.connection.execute(insert(opt_outs).values(speaker=name, time=self._clock()))
                self._audit.write(change.connection, [AuditEntry(actor, "opt_out", name)])

    def opt_in(self, name: str, actor: str) -> bool:
        """Lift an opt-out, and say whether there was one."""
        with self._vault.change("enrolments") as change:
            if found := change.connection.execute(delete(opt_outs).where(opt_outs.c.speaker == name)).rowcount:
                self._audit.write(change.connection, [AuditEntry(actor, "opt_in", name)])
        return bool(found)

    def count_unused(self, since: float) -> int:
        """Count the speakers who have had no enrolment or `accept` since then."""
        with self._database.transaction() as connection:
            return connection.execute(select(func.count()).where(speakers.c.used_at < since)).scalar_one()

    def purge(self, unused_since: float, actor: str) -> int:
        """Erase up to a PAGE of the speakers who have gone unused since then, and return how many."""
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
