"""The routes for speakers, the watchlist and the audit trail."""

from functools import partial
from http import HTTPStatus
from typing import Annotated

import msgspec

from streamsv.bus.messages import ClaimRequest, DecisionEvent, EnrollRequest, Request, decision_event, stamp
from streamsv.service.http.desk import Desk, Sound, Upload
from streamsv.service.http.routes import missing, route
from streamsv.service.http.tokens import Role, User
from streamsv.store.views import EntryView, OptOutView, RecordView, SpeakerView, view_of
from streamsv.validation import checked_text
from streamsv.verify.outcomes import Verdict

Limit = Annotated[int, msgspec.Meta(ge=1, le=1000)]
Id = Annotated[str, msgspec.Meta(max_length=256, pattern=r"^[^\x00]*$")]


class Page(msgspec.Struct):
    after: Id = ""
    limit: Limit = 100


class History(msgspec.Struct):
    before: Id = ""
    subject: Id = ""
    call: Id = ""
    limit: Limit = 100


class Consenting(Sound):
    consent: str | None = None


def _event(desk: Desk, verdicts: list[Verdict], request: Request, model: str) -> DecisionEvent:
    return decision_event(stamp("upload", len(verdicts), desk.worker.status.worker), verdicts[-1], request, model)


@route("GET", "/speakers", Role.ADMIN)
async def list_speakers(desk: Desk, query: Page) -> list[SpeakerView]:
    """Enrolled speakers, by id. `after` is the last id of the page before."""
    return [*map(SpeakerView.of, await desk.ask(partial(desk.store.speakers.page, query.after, query.limit)))]


@route("GET", "/speakers/{speaker}", Role.AGENT)
async def show_speaker(desk: Desk, speaker: str) -> SpeakerView | OptOutView:
    """What is stored about a speaker, all but the voiceprint."""
    if not (view := await desk.ask(partial(view_of, desk.store, speaker))):
        raise missing("the speaker is not enrolled")
    return view


@route("DELETE", "/speakers/{speaker}", Role.ADMIN, HTTPStatus.NO_CONTENT)
async def delete_speaker(desk: Desk, user: User, speaker: str) -> None:
    """Erase a voiceprint."""
    if not await desk.ask(partial(desk.store.speakers.delete, speaker, user.actor)):
        raise missing("the speaker is not enrolled")


@route("PUT", "/speakers/{speaker}/opt-out", Role.ADMIN, HTTPStatus.NO_CONTENT)
async def opt_out(desk: Desk, user: User, speaker: str) -> None:
    """Erase any voiceprint, and refuse to enrol this speaker."""
    await desk.ask(partial(desk.store.speakers.opt_out, speaker, user.actor))


@route("DELETE", "/speakers/{speaker}/opt-out", Role.ADMIN, HTTPStatus.NO_CONTENT)
async def opt_in(desk: Desk, user: User, speaker: str) -> None:
    """Lift an opt-out."""
    if not await desk.ask(partial(desk.store.speakers.opt_in, speaker, user.actor)):
        raise missing("the speaker has not opted out")


@route("POST", "/speakers/{speaker}/enroll", Role.ADMIN)
async def enroll_recording(desk: Desk, user: User, speaker: str, query: Consenting, upload: Upload) -> DecisionEvent:
    """Make a voiceprint from a recording, or add to one. It is stored only if the decision is `enrolled`."""
    consent = None if query.consent is None else checked_text(query.consent, "consent reference")
    said = [(desk.audio(upload, query), upload.text)]
    enrolment = await desk.hear(partial(desk.site.enrol, speaker, said, consent, user.actor))
    return _event(desk, [enrolment.verdict], EnrollRequest(speaker), desk.site.model.id)


@route("POST", "/speakers/{speaker}/verify", Role.AGENT)
async def verify_recording(desk: Desk, user: User, speaker: str, query: Sound, upload: Upload) -> DecisionEvent:
    """The last decision that a live call of this recording would have had."""
    audio = desk.audio(upload, query)
    verdicts, model = await desk.hear(partial(desk.site.verify, speaker, audio, upload.text, user.actor))
    return _event(desk, verdicts, ClaimRequest(speaker), model)


@route("GET", "/watchlist", Role.ADMIN)
async def list_watchlist(desk: Desk, query: Page) -> list[EntryView]:
    """The watchlist's entries, by name."""
    return [*map(EntryView.of, await desk.ask(partial(desk.store.watchlist.entries, query.after, query.limit)))]


@route("PUT", "/watchlist/{entry}", Role.ADMIN, HTTPStatus.CREATED)
async def add_to_watchlist(desk: Desk, user: User, entry: str, query: Sound, upload: Upload) -> EntryView:
    """Put the voice in a recording on the watchlist."""
    return EntryView.of(
        await desk.hear(partial(desk.site.watch, entry, [(desk.audio(upload, query), None)], user.actor))
    )


@route("DELETE", "/watchlist/{entry}", Role.ADMIN, HTTPStatus.NO_CONTENT)
async def remove_from_watchlist(desk: Desk, user: User, entry: str) -> None:
    """Erase an entry."""
    if not await desk.ask(partial(desk.store.watchlist.remove, entry, user.actor)):
        raise missing("the watchlist has no such entry")


@route("GET", "/audit", Role.ADMIN)
async def audit_trail(desk: Desk, query: History) -> list[RecordView]:
    """The audit trail, newest first. `before` is the last id of the page before."""
    latest = partial(desk.store.audit.latest, query.limit, query.before, query.subject, query.call)
    return [*map(RecordView.of, await desk.ask(latest))]
