"""Enrolled speakers: their voiceprints, the models that made them, and the count of failed claims."""

import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path

from sqlalchemy import Connection, delete, exists, func, insert, select, update

from streamsv.errors import InputError
from streamsv.models.bundle import Bundle
from streamsv.store.database import Database, StoreError
from streamsv.store.schema import model_files, models, speakers, voiceprints
from streamsv.verify.outcomes import Decision
from streamsv.verify.voiceprint import FORMAT, Voiceprint

MAX_FAILURES = 5
THROTTLE_SECONDS = 600
_PAGE = 1000


class ConflictError(InputError):
    """The speaker was enrolled or deleted by someone else while this enrolment was being heard."""


@dataclass(frozen=True)
class Speaker:
    """All that is known of a speaker but the voice."""

    id: str
    model: str
    revision: str
    speech_seconds: float
    consent: str | None
    enrolled_at: float
    updated_at: float
    throttled_until: float


_SPEAKERS = select(*(speakers.c[field.name] for field in fields(Speaker)))
_WITH_VOICEPRINTS = _SPEAKERS.add_columns(voiceprints.c.format, voiceprints.c.data).join(voiceprints)


class Store:
    """Every method is one transaction, and raises StoreError if the database fails."""

    def __init__(self, folder: Path, clock: Callable[[], float] = time.time) -> None:
        self._database, self.clock = Database(folder), clock

    def close(self) -> None:
        self._database.close()

    def speaker(self, speaker: str) -> Speaker | None:
        with self._database.transaction() as connection:
            row = connection.execute(_SPEAKERS.where(speakers.c.id == speaker)).first()
        return Speaker(*row) if row else None

    def get(self, speaker: str) -> tuple[Speaker, Voiceprint] | None:
        with self._database.transaction() as connection:
            row = connection.execute(_WITH_VOICEPRINTS.where(speakers.c.id == speaker)).first()
        return (Speaker(*row[:-2]), Voiceprint.decode(*row[-2:])) if row else None

    def all(self) -> Iterator[Speaker]:
        """By id, a page at a time, so that a slow reader never holds up a writer."""
        last = ""
        while True:
            with self._database.transaction() as connection:
                page = connection.execute(_SPEAKERS.where(speakers.c.id > last).order_by("id").limit(_PAGE)).all()
            if not page:
                return
            yield from (Speaker(*row) for row in page)
            last = page[-1].id

    def latest(self, count: int) -> list[tuple[str, str]]:
        """The id and revision of the speakers most lately enrolled."""
        query = select(speakers.c.id, speakers.c.revision).order_by(speakers.c.updated_at.desc()).limit(count)
        with self._database.transaction() as connection:
            return [(row.id, row.revision) for row in connection.execute(query)]

    def voiceprints(self, ids: list[str]) -> dict[str, Voiceprint]:
        """Those of the speakers that are still there and readable."""
        with self._database.transaction() as connection:
            rows = connection.execute(select(voiceprints).where(voiceprints.c.speaker.in_(ids))).all()
        found = {}
        for speaker, version, data in rows:
            try:
                found[speaker] = Voiceprint.decode(version, data)
            except InputError:
                continue  # a claim on that speaker will report it
        return found

    def save(
        self, speaker: str, voiceprint: Voiceprint, model: Bundle, replacing: str | None, consent: str | None = None
    ) -> None:
        """Store a voiceprint that `model` made. `replacing` is the revision it was checked against, if any."""
        now, model_id = self.clock(), model.fingerprint()
        values = {
            "model": model_id,
            "revision": secrets.token_hex(8),
            "speech_seconds": voiceprint.speech_seconds,
            "updated_at": now,
            "consent": func.coalesce(consent, speakers.c.consent) if replacing else consent,
        }
        with self._database.transaction(write=True) as connection:
            if connection.scalar(select(speakers.c.revision).where(speakers.c.id == speaker)) != replacing:
                raise ConflictError("the speaker was enrolled or deleted meanwhile; enrol again")
            if not connection.scalar(select(models).where(models.c.id == model_id)):
                connection.execute(insert(models).values(id=model_id))
                files = [{"model": model_id, "name": name, "data": data} for name, data in model.files.items()]
                connection.execute(insert(model_files), files)
            if replacing:
                connection.execute(update(speakers).where(speakers.c.id == speaker).values(values))
                connection.execute(delete(voiceprints).where(voiceprints.c.speaker == speaker))
            else:
                first = {"id": speaker, "enrolled_at": now, "failures": [], "throttled_until": 0}
                connection.execute(insert(speakers).values(values | first))
            connection.execute(insert(voiceprints).values(speaker=speaker, format=FORMAT, data=voiceprint.encode()))
            _drop_unneeded_models(connection)

    def delete(self, speaker: str) -> bool:
        with self._database.transaction(write=True) as connection:
            found = connection.execute(delete(speakers).where(speakers.c.id == speaker)).rowcount
            _drop_unneeded_models(connection)
        return bool(found)

    def model(self, model_id: str) -> Bundle:
        query = select(model_files.c.name, model_files.c.data).where(model_files.c.model == model_id)
        with self._database.transaction() as connection:
            bundle = Bundle({row.name: row.data for row in connection.execute(query)})
        if bundle.fingerprint() != model_id:
            raise StoreError(f"the store's copy of model {model_id} is damaged")
        return bundle

    def count_outcome(self, speaker: str, decision: Decision) -> None:
        """MAX_FAILURES in a row within THROTTLE_SECONDS throttle the speaker for as long. Accept resets the count."""
        if decision not in (Decision.ACCEPT, Decision.REJECT, Decision.INCONCLUSIVE):
            return
        now, this = self.clock(), speakers.c.id == speaker
        with self._database.transaction(write=True) as connection:
            earlier = connection.scalar(select(speakers.c.failures).where(this)) or []
            failures = [] if decision is Decision.ACCEPT else [*(t for t in earlier if now - t < THROTTLE_SECONDS), now]
            if len(failures) >= MAX_FAILURES:
                connection.execute(
                    update(speakers).where(this).values(failures=[], throttled_until=now + THROTTLE_SECONDS)
                )
            elif failures != earlier:
                connection.execute(update(speakers).where(this).values(failures=failures))


def _drop_unneeded_models(connection: Connection) -> None:
    connection.execute(delete(models).where(~exists().where(speakers.c.model == models.c.id)))
