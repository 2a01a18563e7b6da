"""The routes for speakers, the watchlist and the audit trail."""

from functools import partial
from http import HTTPStatus
from typing import Annotated

import msgspec

from streamsv.bus.messages import ClaimRequest, DecisionEvent, EnrollRequest, Request, decision_event, stamp
from streamsv.service.http.context import ApiContext
from streamsv.service.http.routes import missing, route
from streamsv.service.http.tokens import Role, User
from streamsv.service.http.uploads import Sound, Upload
from streamsv.store.views import EntryView, OptOutView, RecordView, SpeakerView, view_of
from streamsv.validation import checked_text
from streamsv.verify.outcomes import Verdict

Limit = Annotated[int, msgspec.Meta(ge=1, le=1000)]
Id = Annotated[str, msgspec.Meta(max_length=256, pattern=r"^[^\x00]*$")]


class Page(msgspec.Struct, forbid_unknown_fields=True):
    """Which rows of a list to give."""

    after: Id = ""
    limit: Limit = 100


class History(msgspec.Struct, forbid_unknown_fields=True):
    """Which records of the audit trail to give."""

    before: Id = ""
    subject: Id = ""
    call: Id = ""
    limit: Limit = 100


class Consenting(Sound):
    """How to read an enrolment's upload, and where the speaker's consent is on record."""

    consent: str | None = None


def _event(api: ApiContext, verdicts: list[Verdict], request: Request, model: str) -> DecisionEvent:
    return decision_event(stamp("upload", len(verdicts), api.worker.status.worker), verdicts[-1], request, model)


@route("GET", "/speakers", Role.ADMIN)
async def list_speakers(api: ApiContext, query: Page) -> list[SpeakerView]:
    """List the enrolled speakers, by id. `after` is the last id of the page before."""
    return [*map(SpeakerView.of, await api.ask(partial(api.store.speakers.page, query.after, query.limit)))]


@route("GET", "/speakers/{speaker}", Role.AGENT)
async def show_speaker(api: ApiContext, speaker: str) -> SpeakerView | OptOutView:
    """Show what is stored about a speaker, all but the voiceprint."""
    if not (view := await api.ask(partial(view_of, api.store, speaker))):
        raise missing("the speaker is not enrolled")
    return view


@route("DELETE", "/speakers/{speaker}", Role.ADMIN, HTTPStatus.NO_CONTENT)
async def delete_speaker(api: ApiContext, user: User, speaker: str) -> None:
    """Erase a voiceprint. Even after a 404, no enrolment that was under way is stored."""
    if not await api.ask(partial(api.store.speakers.delete, speaker, user.actor)):
        raise missing("the speaker is not enrolled")


@route("PUT", "/speakers/{speaker}/opt-out", Role.ADMIN, HTTPStatus.NO_CONTENT)
async def opt_out(api: ApiContext, user: User, speaker: str) -> None:
    """Erase any voiceprint, and refuse to enrol this speaker."""
    await api.ask(partial(api.store.speakers.opt_out, speaker, user.actor))


@route("DELETE", "/speakers/{speaker}/opt-out", Role.ADMIN, HTTPStatus.NO_CONTENT)
async def opt_in(api: ApiContext, user: User, speaker: str) -> None:
    """Lift an opt-out."""
    if not await api.ask(partial(api.store.speakers.opt_in, speaker, user.actor)):
        raise missing("the speaker has not opted out")


@route("POST", "/speakers/{speaker}/enroll", Role.ADMIN)
async def enroll_recording(
    api: ApiContext, user: User, speaker: str, query: Consenting, upload: Upload
) -> DecisionEvent:
    """Make a voiceprint from a recording, or add to one. It is stored only if the decision is `enrolled`."""
    consent = None if query.consent is None else checked_text(query.consent, "consent reference")
    recordings = [(api.audio(upload, query), upload.text)]
    enrolment = await api.hear(partial(api.site.enrol, speaker, recordings, consent, user.actor))
    return _event(api, [enrolment.verdict], EnrollRequest(speaker), api.site.model.id)


@route("POST", "/speakers/{speaker}/verify", Role.AGENT)
async def verify_recording(api: ApiContext, user: User, speaker: str, query: Sound, upload: Upload) -> DecisionEvent:
    """Give the last decision that a live call of this recording would have had."""
    audio = api.audio(upload, query)
    verdicts, model = await api.hear(partial(api.site.verify, speaker, audio, upload.text, user.actor))
    return _event(api, verdicts, ClaimRequest(speaker), model)


@route("GET", "/watchlist", Role.ADMIN)
async def list_watchlist(api: ApiContext, query: Page) -> list[EntryView]:
    """List the watchlist's entries, by name."""
    return [*map(EntryView.of, await api.ask(partial(api.store.watchlist.entries, query.after, query.limit)))]


@route("PUT", "/watchlist/{entry}", Role.ADMIN, HTTPStatus.CREATED)
async def add_to_watchlist(api: ApiContext, user: User, entry: str, query: Sound, upload: Upload) -> EntryView:
    """Put the voice in a recording on the watchlist."""
    return EntryView.of(
        await api.hear(partial(api.site.add_to_watchlist, entry, [(api.audio(upload, query), None)], user.actor))
    )


@route("DELETE", "/watchlist/{entry}", Role.ADMIN, HTTPStatus.NO_CONTENT)
async def remove_from_watchlist(api: ApiContext, user: User, entry: str) -> None:
    """Erase an entry."""
    if not await api.ask(partial(api.store.watchlist.remove, entry, user.actor)):
        raise missing("the watchlist has no such entry")


@route("GET", "/audit", Role.ADMIN)
async def audit_trail(api: ApiContext, query: History) -> list[RecordView]:
    """List the audit trail, newest first. `before` is the last id of the page before."""
    latest = partial(api.store.audit.latest, query.limit, query.before, query.subject, query.call)
    return [*map(RecordView.of, await api.ask(latest))]
