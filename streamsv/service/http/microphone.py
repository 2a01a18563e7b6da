"""The console's microphone, as a call over a WebSocket. A browser sets no headers there, so the token comes first."""

import asyncio
import uuid
from typing import Any, Literal

import msgspec
from aiohttp import WSMsgType, web

from streamsv.audio.stream import Format
from streamsv.bus.messages import DecisionEvent, EndEvent, checked_request
from streamsv.errors import InputError
from streamsv.plugin.dialect import decoded
from streamsv.service.http.context import ApiContext
from streamsv.service.http.errors import RefusedError
from streamsv.service.http.tokens import Role

_GREETING_SECONDS = 5
_LAST_DECISION_SECONDS = 15
_MAX_MESSAGE = 65_536


class _Greeting(msgspec.Struct):
    token: str
    kind: Literal["claim", "enroll"]
    request: dict[str, Any]
    rate: int


async def microphone(api: ApiContext, request: web.Request) -> web.WebSocketResponse:
    """Take a greeting, then 16-bit samples, and any text to hang up. Send the call as it stands, then its decision."""
    socket = web.WebSocketResponse(max_msg_size=_MAX_MESSAGE, compress=False)
    await socket.prepare(request)
    try:
        first = await socket.receive(_GREETING_SECONDS)
        greeting = decoded(first.data.encode() if first.type is WSMsgType.TEXT else b"", _Greeting)
        await _converse(api, socket, greeting)
    except (InputError, RefusedError, TimeoutError) as error:
        if not socket.closed:
            await socket.send_json({"error": str(error) or "nothing came in time"})
    await socket.close()
    return socket


async def _converse(api: ApiContext, socket: web.WebSocketResponse, greeting: _Greeting) -> None:
    def note(kind: str, payload: bytes) -> None:
        if kind in (DecisionEvent.kind, EndEvent.kind) and not outcome.done():
            outcome.set_result(b'{"%s": %s}' % (kind.encode(), payload))

    user = api.user(greeting.token, Role.ADMIN if greeting.kind == "enroll" else Role.AGENT)
    asked = checked_request(greeting.kind, msgspec.json.encode(greeting.request))
    format = Format(rate=greeting.rate)
    outcome: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
    line = api.worker.calls.open(f"console-{uuid.uuid4()}", "console", lambda: None, note)
    try:
        line.request(asked, user.actor)
        patience = api.worker.settings.idle_seconds
        while (message := await socket.receive(patience)).type is WSMsgType.BINARY and not outcome.done():
            line.feed(message.data, format)
            async with asyncio.timeout(patience):
                await socket.send_str(msgspec.json.encode({"call": line.view()}).decode())
            await asyncio.sleep(0.02)  # which bounds its rate
    finally:
        line.close()
    if not socket.closed:
        await socket.send_str((await asyncio.wait_for(outcome, _LAST_DECISION_SECONDS)).decode())
