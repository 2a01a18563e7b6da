"""All of a worker's calls: who may start one, which request belongs to which, and the tick that drives them."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from ipaddress import ip_address, ip_network

from streamsv.engine.engine import Engine
from streamsv.engine.events import OpinionWanted
from streamsv.errors import InputError
from streamsv.plugin import Line
from streamsv.service.bus import Bus
from streamsv.service.clerk import Clerk
from streamsv.service.consultant import Consultant
from streamsv.service.herald import Herald
from streamsv.service.messages import BadRequest, Request, Topics, canonical, parse_request
from streamsv.service.outbox import MAX_EVENTS, Outbox
from streamsv.service.session import MAX_REQUESTS, Session
from streamsv.settings import Settings
from streamsv.verify.voiceprint import MAX_TEXT

log = logging.getLogger(__name__)

TICK_SECONDS = 0.08
MAX_EARLY_CALLS = 10_000
"""Calls that may have requests waiting for their audio. Beyond that, the oldest expire."""


class Switchboard:
    """The `plugin.Host` that sources see."""

    def __init__(
        self,
        settings: Settings,
        clerk: Clerk,
        consultant: Consultant,
        outbox: Outbox,
        bus: Bus,
        topics: Topics,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._settings, self._clerk, self._outbox, self._bus = settings, clerk, outbox, bus
        self._consultant, self._topics, self._tasks = consultant, topics, tasks
        self._engine = Engine(clerk.site.model, clerk.site.policy)
        try:
            self._allowed = [ip_network(network, strict=False) for network in settings.allow]
        except ValueError as error:
            raise InputError(f"bad allow-list: {error}") from error
        self._sessions: dict[str, Session] = {}
        self._early: OrderedDict[str, list[tuple[float, Request | BadRequest]]] = OrderedDict()
        self._readers: list[Callable[[], None]] = []
        self._stopping = False

    @property
    def max_calls(self) -> int:
        return self._settings.max_calls

    def admits(self, peer_ip: str) -> bool:
        peer = ip_address(peer_ip)
        return any(peer in network for network in self._allowed) if self._allowed else peer.is_loopback

    def every_tick(self, callback: Callable[[], None]) -> None:
        self._readers.append(callback)

    def refusal(self) -> str | None:
        """Why no new call can be taken, if so."""
        if self._stopping:
            return "shutdown"
        full = len(self._sessions) >= self.max_calls or len(self._outbox) >= MAX_EVENTS or self._outbox.failing
        return "overloaded" if full else None

    def open(self, call_id: str, on_end: Callable[[], None]) -> Line:
        call_id = canonical(call_id)
        if not (0 < len(call_id) <= MAX_TEXT and call_id.isprintable()):
            raise InputError(f"a call's id must have 1 to {MAX_TEXT} printable characters")
        if call_id in self._sessions:
            raise InputError(f"the id {call_id} is in use by another call")
        herald = Herald(call_id, self._topics, self._outbox, self._bus)
        if reason := self.refusal():
            if len(self._outbox) < MAX_EVENTS and not self._outbox.failing:
                herald.end(reason, None)
            raise InputError(f"call {call_id} was refused: {reason}")
        on_gone = partial(self._sessions.__delitem__, call_id)
        session = self._sessions[call_id] = Session(self._engine, self._clerk, herald, self._tasks, on_end, on_gone)
        for deadline, request in self._early.pop(call_id, []):
            if time.monotonic() < deadline:
                session.request(request)
        return session

    def on_request(self, topic: str, payload: bytes) -> None:
        call_id, kind = self._topics.parse(topic)
        request = parse_request(kind, payload)
        if isinstance(request, BadRequest):
            log.warning("bad %s for call %.80r: %s", kind, call_id, request.detail)
        if session := self._sessions.get(call_id):
            if not session.ending:
                session.request(request)
        elif len(call_id) <= MAX_TEXT:
            waiting = [entry for entry in self._early.pop(call_id, []) if entry[1] != request][-MAX_REQUESTS:]
            self._early[call_id] = [*waiting, (time.monotonic() + self._settings.claim_seconds, request)]
            self._expire_requests()

    def stop(self) -> None:
        """End every call; `run` returns once their last events are in the outbox."""
        self._stopping = True

    async def run(self) -> None:
        next_round = 0.0
        while self._sessions or not self._stopping:
            began = time.monotonic()
            self._read_sources()
            if self._stopping or began >= next_round:
                next_round = began + 1
                self._end_stale_calls(began)
                self._expire_requests()
            for call, event in self._engine.tick():
                if isinstance(event, OpinionWanted):
                    self._tasks.create_task(self._consultant.answer(event))
                else:
                    call.owner.handle(event)
            self._bus.wake()
            await asyncio.sleep(max(began + TICK_SECONDS - time.monotonic(), 0.005))

    def _read_sources(self) -> None:
        for read in self._readers:
            try:
                read()
            except Exception:
                log.exception("a source failed")

    def _end_stale_calls(self, now: float) -> None:
        for session in list(self._sessions.values()):
            if self._stopping or now - session.last_heard > self._settings.idle_seconds:
                session.cut_off("shutdown" if self._stopping else "timeout")

    def _expire_requests(self) -> None:
        while self._early:
            call_id, waiting = next(iter(self._early.items()))
            if len(self._early) <= MAX_EARLY_CALLS and time.monotonic() < waiting[-1][0]:
                return
            del self._early[call_id]
            log.info("a request for call %.80r expired: the call did not come to this worker", call_id)
