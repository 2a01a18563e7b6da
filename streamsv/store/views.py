"""What the store holds, as the command line and the HTTP API show it."""

from datetime import UTC, datetime
from typing import Self

import msgspec

from streamsv.store.audit import Record
from streamsv.store.speakers import Speaker
from streamsv.store.store import Store
from streamsv.store.throttle import seconds_throttled
from streamsv.store.watchlist import Entry


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%FT%TZ}"


class SpeakerView(msgspec.Struct):
    """An enrolled speaker."""

    speaker: str
    speech_seconds: float
    model: str
    consent: str | None
    enrolled_at: str
    updated_at: str
    used_at: str
    throttled_until: str | None

    @classmethod
    def of(cls, speaker: Speaker) -> Self:
        enrolled, updated, used = map(_time, (speaker.enrolled_at, speaker.updated_at, speaker.used_at))
        is_throttled = seconds_throttled(speaker.throttled_until, datetime.now(UTC).timestamp())
        until = _time(speaker.throttled_until) if is_throttled else None
        seconds = round(speaker.speech_seconds, 1)
        return cls(speaker.id, seconds, speaker.model, speaker.consent, enrolled, updated, used, until)


class OptOutView(msgspec.Struct):
    """A speaker who has opted out."""

    speaker: str
    opted_out_at: str


def view_of(store: Store, name: str) -> SpeakerView | OptOutView | None:
    """Return what is stored about a speaker who is enrolled or has opted out."""
    if speaker := store.speakers.find(name):
        return SpeakerView.of(speaker)
    return None if (time := store.speakers.opted_out_at(name)) is None else OptOutView(name, _time(time))


class EntryView(msgspec.Struct):
    """An entry of the watchlist."""

    entry: str
    speech_seconds: float
    model: str
    added_at: str

    @classmethod
    def of(cls, entry: Entry) -> Self:
        return cls(entry.id, round(entry.speech_seconds, 1), entry.model, _time(entry.added_at))


class RecordView(msgspec.Struct):
    """A record of the audit trail."""

    id: str
    time: str
    actor: str
    action: str
    subject: str
    outcome: str
    call: str | None

    @classmethod
    def of(cls, record: Record) -> Self:
        return cls(**msgspec.structs.asdict(record) | {"time": _time(record.time)})
