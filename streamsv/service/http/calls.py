"""The routes for live calls, on whichever worker they are."""

from functools import partial
from http import HTTPStatus

import msgspec

from streamsv.bus.messages import CallView, ClaimRequest, EnrollRequest, Request
from streamsv.bus.topics import Topics, canonical
from streamsv.service.http.desk import Desk, RefusedError
from streamsv.service.http.routes import missing, route
from streamsv.service.http.tokens import Role, User
from streamsv.service.roll import Calls, Limit
from streamsv.store.audit import AuditEntry


class Newest(msgspec.Struct):
    limit: Limit = 100


@route("GET", "/calls", Role.AGENT)
async def list_calls(desk: Desk, query: Newest) -> Calls:
    """The newest live calls."""
    return await desk.worker.roll.calls(query.limit)


@route("GET", "/calls/{call}", Role.AGENT)
async def show_call(desk: Desk, call: str) -> CallView:
    """A live call, with its latest decision."""
    found = await desk.worker.roll.calls(1, canonical(call))
    if not (found.calls or found.complete):
        raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "the call is not here, and some worker did not answer")
    if not found.calls:
        raise missing("no live call has that id")
    return found.calls[0]


@route("POST", "/calls/{call}/claim", Role.AGENT, HTTPStatus.ACCEPTED)
async def claim_call(desk: Desk, user: User, call: str, body: ClaimRequest) -> None:
    """Claim, before or after the audio starts. The decision comes on the bus, and shows in the call."""
    await _pass_on(desk, user, canonical(call), body)


@route("POST", "/calls/{call}/enroll", Role.ADMIN, HTTPStatus.ACCEPTED)
async def enroll_call(desk: Desk, user: User, call: str, body: EnrollRequest) -> None:
    """Enrol from a live call."""
    await _pass_on(desk, user, canonical(call), body)


async def _pass_on(desk: Desk, user: User, call: str, request: Request) -> None:
    """Over the bus a request has no name on it, so the audit trail gets that first."""
    worker = desk.worker
    if call in worker.switchboard.sessions:
        return worker.switchboard.request(call, request, user.actor)
    await desk.ask(
        partial(desk.store.audit.note, AuditEntry(user.actor, request.kind, request.speaker, "passed_on", call))
    )
    topic = Topics(worker.settings.topic_prefix).call(call, request.kind)
    if not await worker.bus.send_now(topic, msgspec.json.encode(request)):
        raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "the call is not on this worker, and the broker is away")
    return None
