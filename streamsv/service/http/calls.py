"""The routes for calls, on whichever worker they are."""

import time
from functools import partial
from http import HTTPStatus

import msgspec

from streamsv.bus.messages import CallView, ClaimRequest, EnrollRequest, Request
from streamsv.bus.topics import Topics, canonical
from streamsv.service.cluster import Calls, Limit
from streamsv.service.http.context import ApiContext
from streamsv.service.http.errors import RefusedError
from streamsv.service.http.routes import missing, route
from streamsv.service.http.tokens import Role, User
from streamsv.store.audit import AuditEntry


class Newest(msgspec.Struct, forbid_unknown_fields=True):
    """How many calls to list."""

    limit: Limit = 100


@route("GET", "/calls", Role.AGENT)
async def list_calls(api: ApiContext, query: Newest) -> Calls:
    """List the newest live calls."""
    return await api.worker.directory.calls(query.limit)


@route("GET", "/calls/{call}", Role.AGENT)
async def show_call(api: ApiContext, call: str) -> CallView:
    """Show a call that is live or has lately ended, with who is verified and every request's decision."""
    found = await api.worker.directory.calls(1, canonical(call))
    if not (found.calls or found.complete):
        raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "the call is not here, and some worker did not answer")
    if not found.calls:
        raise missing("no call that is live or has lately ended has that id")
    return found.calls[0]


@route("POST", "/calls/{call}/claim", Role.AGENT, HTTPStatus.ACCEPTED)
async def claim_call(api: ApiContext, user: User, call: str, body: ClaimRequest) -> None:
    """Claim, before or after the audio starts. The decision comes on the bus, and shows in the call."""
    await _pass_on(api, user, canonical(call), body)


@route("POST", "/calls/{call}/enroll", Role.ADMIN, HTTPStatus.ACCEPTED)
async def enroll_call(api: ApiContext, user: User, call: str, body: EnrollRequest) -> None:
    """Enrol from a live call."""
    await _pass_on(api, user, canonical(call), body)


async def _pass_on(api: ApiContext, user: User, call: str, request: Request) -> None:
    """Hand a request to its call. Over the bus it has no name on it, so the audit trail gets that first."""
    worker = api.worker
    if (line := worker.calls.lines.get(call)) and not line.is_closed:
        line.request(request, user.actor)
        return
    if await _has_just_ended(api, call):
        raise RefusedError(HTTPStatus.GONE, "the call has ended")
    entry = AuditEntry(user.actor, request.kind, request.speaker, "passed_on", call)
    await api.ask(partial(api.store.audit.note, entry))
    topic = Topics(worker.settings.topic_prefix).call(call, request.kind)
    if not await worker.mqtt.send_now(topic, msgspec.json.encode(request)):
        raise RefusedError(
            HTTPStatus.SERVICE_UNAVAILABLE, "the call is not on this worker, and the broker is away or refuses it"
        )


async def _has_just_ended(api: ApiContext, call: str) -> bool:
    """Say whether a call with this id ended within `claim_seconds`, and none has taken the id since."""
    previous = api.worker.calls.previous_call(call)
    if not previous or time.monotonic() > previous.doubtful_until:
        return False
    if (line := api.worker.calls.lines.get(call)) and line.is_closed:
        return True
    found = await api.worker.directory.calls(1, call)
    return all(view.ended for view in found.calls)
