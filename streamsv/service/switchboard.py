"""All of a worker's calls: who may start one, which request belongs to which, and the tick that drives them."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from streamsv.bus.messages import REQUESTS, BadRequest, EndEvent, Request, parse_request
from streamsv.bus.topics import Topics, canonical
from streamsv.engine.engine import Engine
from streamsv.engine.messages import OpinionWanted
from streamsv.errors import InputError
from streamsv.plugin.interface import EventListener
from streamsv.service import metrics
from streamsv.service.bus import Bus
from streamsv.service.clerk import Clerk
from streamsv.service.consultant import Consultant
from streamsv.service.herald import Herald
from streamsv.service.outbox import MAX_EVENTS, Outbox
from streamsv.service.session import Office, Session
from streamsv.service.waiting import WaitingRoom
from streamsv.settings import Settings
from streamsv.validation import BAD_JSON, MAX_TEXT

log = logging.getLogger(__name__)

TICK_SECONDS = 0.08
_SLICE = 16  # calls between two turns of the event loop: a few milliseconds
_REFUSALS = ("overloaded", "shutdown")


class Switchboard:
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
        self._hurried = asyncio.Event()
        self._office = Office(self._engine, clerk, tasks, self._hurried.set, self._forget)
        self.sessions: dict[str, Session] = {}
        """The latest call with each id."""
        self._n_open = 0
        self._waiting = WaitingRoom(settings.claim_seconds)
        self._readers: list[Callable[[], None]] = []
        self._draining = self._stopping = False
        self.resting = threading.Event()
        """Set between ticks. A busy thread that waits for it takes no time from the calls."""
        for kind in REQUESTS:
            bus.listen(topics.call(None, kind), self._on_request)
        bus.listen(topics.call(None, EndEvent.kind), self._on_end)

    def every_tick(self, callback: Callable[[], None]) -> None:
        self._readers.append(callback)

    def refusal(self) -> str | None:
        """Why no new call can be taken, if so."""
        if self._draining or self._stopping:
            return "shutdown"
        full = self._n_open >= self._settings.max_calls or len(self._outbox) >= MAX_EVENTS or self._outbox.failing
        return "overloaded" if full else None

    def open(self, call_id: str, source: str, on_end: Callable[[], None], on_event: EventListener | None) -> Session:
        call_id = canonical(call_id)
        if not (0 < len(call_id) <= MAX_TEXT and call_id.isprintable()):
            raise InputError(f"a call's id must have 1 to {MAX_TEXT} printable characters")
        if (earlier := self.sessions.get(call_id)) and not earlier.ending:
            raise InputError(f"the id {call_id} is in use by another call")
        herald = Herald(call_id, self._topics, self._outbox, self._bus, on_event)
        if reason := self.refusal():
            if len(self._outbox) < MAX_EVENTS and not (self._outbox.failing or earlier):
                herald.end(reason, None)
            else:
                metrics.ENDS.labels(reason).inc()
            raise InputError(f"call {call_id} was refused: {reason}")
        session = self.sessions[call_id] = Session(self._office, herald, source, on_end, earlier)
        self._n_open += 1
        metrics.CALLS.labels(source).inc()
        metrics.LIVE_CALLS.set(self._n_open)
        for waiting in self._waiting.take(call_id):
            session.request(*waiting)
        return session

    def request(self, call_id: str, request: Request | BadRequest, actor: str) -> None:
        if session := self.sessions.get(call_id):
            session.request(request, actor)
        elif len(call_id) <= MAX_TEXT:
            self._waiting.add(call_id, request, actor)

    def drain(self) -> int:
        """Take no more calls. Returns how many are left."""
        self._draining = True
        return self._n_open

    def stop(self) -> None:
        """End every call; `run` returns once their last events are in the outbox."""
        self._stopping = True

    async def run(self) -> None:
        next_tick = next_round = 0.0
        while self._n_open or not self._stopping:
            self.resting.clear()
            if ticking := (now := time.monotonic()) >= next_tick:
                next_tick = now + TICK_SECONDS
                self._engine.watchlists = self._clerk.site.standards.watchlists
                self._read_sources()
                await asyncio.sleep(0.001)  # the loop reads any sockets that they have just resumed
                for session in list(self.sessions.values()):
                    session.flush(now)
            if self._stopping or now >= next_round:
                next_round = now + 1
                self._end_stale_calls(now)
                self._waiting.expire()
            self._hurried.clear()
            await self._turn()
            if ticking:
                metrics.TICKS.observe(time.monotonic() - now)
            self.resting.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(max(next_tick - time.monotonic(), 0.001)):
                    await self._hurried.wait()

    async def _turn(self) -> None:
        for _ in range(0, self._engine.n_awake, _SLICE):
            for call, event in self._engine.tick(_SLICE):
                if isinstance(event, OpinionWanted):
                    self._tasks.create_task(self._consultant.answer(event))
                else:
                    call.owner.handle(event)
            self._bus.wake()
            await asyncio.sleep(0)
        self._bus.wake()

    def _on_request(self, call_id: str, kind: str, payload: bytes) -> None:
        request = parse_request(kind, payload)
        if isinstance(request, BadRequest):
            log.warning("bad %s for call %.80r: %s", kind, call_id, request.detail)
        self.request(call_id, request, "mqtt")

    def _on_end(self, call_id: str, _: str, payload: bytes) -> None:
        """A claim dies with its call, on whichever worker that was. A call that one refused may yet come here."""
        if call_id in self._waiting:
            with suppress(*BAD_JSON):
                end = msgspec.json.decode(payload, type=EndEvent)
                if end.worker != self._outbox.worker and not (end.seq == 1 and end.reason in _REFUSALS):
                    self._waiting.take(call_id)

    def _forget(self, session: Session) -> None:
        self._n_open -= 1
        metrics.LIVE_CALLS.set(self._n_open)
        if self.sessions[session.id] is session:
            del self.sessions[session.id]

    def _read_sources(self) -> None:
        for read in self._readers:
            try:
                read()
            except Exception:
                log.exception("a source failed")

    def _end_stale_calls(self, now: float) -> None:
        for session in list(self.sessions.values()):
            if self._stopping or now - session.last_heard > self._settings.idle_seconds:
                session.cut_off("shutdown" if self._stopping else "timeout")
