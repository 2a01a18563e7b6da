"""All of a worker's calls: who may start one, which request belongs to which, and the tick that drives them."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from streamsv.bus.messages import REQUESTS, BadRequest, CallView, EndEvent, parse_request
from streamsv.bus.topics import Topics, canonical
from streamsv.engine.call import Call
from streamsv.errors import InputError
from streamsv.plugin.interface import EventListener
from streamsv.service import metrics
from streamsv.service.line import CallLine
from streamsv.service.mqtt import Message, MqttConnection
from streamsv.service.outbox import Outbox
from streamsv.service.publisher import EventPublisher
from streamsv.service.requests import CallRequests
from streamsv.service.session import Resources, Session
from streamsv.service.waiting import EndedCall, EndedCalls, Incoming, PreviousCall, WaitingRequests
from streamsv.settings import Settings
from streamsv.validation import BAD_JSON, MAX_TEXT

log = logging.getLogger(__name__)

TICK_SECONDS = 0.08
_SLICE = 16  # Calls between two turns of the event loop, which is a few milliseconds.
_REFUSALS = ("overloaded", "shutdown")


class CallManager:
    """Admits calls, routes requests to them, and gives the engine their audio every TICK_SECONDS."""

    def __init__(
        self, settings: Settings, resources: Resources, outbox: Outbox, mqtt: MqttConnection, topics: Topics
    ) -> None:
        self._settings = settings
        self._resources = resources
        self._outbox = outbox
        self._topics = topics
        self.lines: dict[str, CallLine] = {}
        """The latest call with each id."""
        self.sessions: dict[Call, Session] = {}
        """Every call that has yet to publish its `end`."""
        self.ended = EndedCalls(settings.claim_seconds)
        self.between_ticks = threading.Event()
        """A busy thread that waits for this takes no time from the calls."""
        self._waiting = WaitingRequests(settings.claim_seconds)
        self._readers: list[Callable[[], None]] = []
        self._is_draining = False
        self._is_stopping = False
        for kind in REQUESTS:
            mqtt.listen(topics.call(None, kind), self._on_request)
        mqtt.listen(topics.call(None, EndEvent.kind), self._on_end)

    def every_tick(self, callback: Callable[[], None]) -> None:
        """Run a source's callback just before each tick."""
        self._readers.append(callback)

    def refusal(self) -> str | None:
        """Say why no new call can be taken, if that is so."""
        if self._is_draining or self._is_stopping:
            return "shutdown"
        return "overloaded" if len(self.sessions) >= self._settings.max_calls or self._outbox.is_full else None

    def open(self, call_id: str, source: str, on_end: Callable[[], None], listener: EventListener | None) -> CallLine:
        """Start a call, or raise InputError."""
        call_id = canonical(call_id)
        if not (0 < len(call_id) <= MAX_TEXT and call_id.isprintable()):
            raise InputError(f"a call's id must have 1 to {MAX_TEXT} printable characters")
        earlier = self.lines.get(call_id)
        if earlier and not earlier.is_closed:
            raise InputError(f"the id {call_id} is in use by another call")
        publisher = EventPublisher(call_id, source, self._topics, self._outbox, listener)
        if reason := self.refusal():
            if self._outbox.is_full or earlier:
                metrics.ENDS.labels(reason).inc()
            else:
                publisher.end(reason, None, None, CallRequests())
            raise InputError(f"call {call_id} was refused: {reason}")

        session = Session(self._resources, publisher, after=earlier.ended if earlier else None)
        line = CallLine(call_id, source, session, self.previous_call(call_id), on_end)
        session.ended.add_done_callback(partial(self._forget, line, session))
        self.lines[call_id] = line
        self.sessions[session.call] = session
        metrics.CALLS.labels(source).inc()
        metrics.LIVE_CALLS.set(len(self.sessions))

        held = earlier.in_doubt if earlier and earlier.in_doubt else []
        for incoming in (*held, *self._waiting.take(call_id, line.began)):
            line.take(incoming)
        return line

    def previous_call(self, call_id: str) -> PreviousCall | None:
        """Return the call with this id that is ending or has lately ended, if there is one."""
        if (line := self.lines.get(call_id)) and line.is_closed:
            return PreviousCall(line.last_heard, time.monotonic() + self._settings.claim_seconds)
        if ended := self.ended.get(call_id):
            return PreviousCall(ended.last_heard, ended.time + self._settings.claim_seconds)
        return None

    def request(self, call_id: str, incoming: Incoming) -> None:
        """Give a request to its call, or hold it for a call that is still to come."""
        if (line := self.lines.get(call_id)) and not line.is_closed:
            line.take(incoming)
        elif len(call_id) <= MAX_TEXT:
            self._waiting.add(call_id, incoming)
            self._expire(time.monotonic())

    def drain(self) -> int:
        """Take no more calls. Returns how many are left."""
        self._is_draining = True
        return len(self.sessions)

    def stop(self) -> None:
        """End every call. `run` returns once their last events are in the outbox."""
        self._is_stopping = True

    async def run(self) -> None:
        """Tick until `stop`."""
        next_round = 0.0
        while self.sessions or not self._is_stopping:
            self.between_ticks.clear()
            began = time.monotonic()
            await self._tick(began)
            if self._is_stopping or began >= next_round:
                next_round = began + 1
                self._end_stale_calls(began)
                self._expire(began)
            metrics.TICKS.observe(time.monotonic() - began)
            self.between_ticks.set()
            await asyncio.sleep(max(began + TICK_SECONDS - time.monotonic(), 0.001))

    async def _tick(self, now: float) -> None:
        engine = self._resources.engine
        engine.use_watchlists(self._resources.store.site.scorers.watchlists)
        for read in self._readers:
            try:
                read()
            except Exception:
                log.exception("a source failed")
        await asyncio.sleep(0.001)  # The loop reads any sockets that the sources have just resumed.
        for line in list(self.lines.values()):
            line.flush(now)
        for _ in range(0, engine.n_awake, _SLICE):
            for call, events in engine.tick(_SLICE):
                if session := self.sessions.get(call):
                    session.take_events(events)
            await asyncio.sleep(0)

    def _on_request(self, message: Message) -> None:
        request = parse_request(message.kind, message.payload)
        if isinstance(request, BadRequest):
            log.warning("bad %s for call %.80r: %r", message.kind, message.name, request.detail)
        self.request(message.name, Incoming(request, "mqtt", message.sent_after))

    def _on_end(self, message: Message) -> None:
        """Let requests die with their call, on whichever worker that was. A call that one refused may yet come here."""
        with suppress(*BAD_JSON):
            end = msgspec.json.decode(message.payload, type=EndEvent)
            was_refused = end.seq == 1 and end.reason in _REFUSALS
            if end.worker != self._outbox.worker and not was_refused and len(message.name) <= MAX_TEXT:
                now = time.monotonic()
                self._waiting.take(message.name, now)
                self.ended.add(message.name, EndedCall(now, now, None))

    def _forget(self, line: CallLine, session: Session, ended: asyncio.Future[CallView]) -> None:
        line.session = None
        line.cut_off("internal_error")  # It does nothing unless the session ended by itself.
        del self.sessions[session.call]
        metrics.LIVE_CALLS.set(len(self.sessions))
        if self.lines.get(line.id) is line:
            del self.lines[line.id]
            if not ended.cancelled():
                view = msgspec.json.encode(ended.result())
                self.ended.add(line.id, EndedCall(line.last_heard, time.monotonic(), view))

    def _end_stale_calls(self, now: float) -> None:
        for line in list(self.lines.values()):
            if self._is_stopping:
                line.cut_off("shutdown")
            elif now - line.last_heard > self._settings.idle_seconds:
                line.cut_off("timeout")

    def _expire(self, now: float) -> None:
        self.ended.expire(now)
        for call, n_requests in self._waiting.expire(now).items():
            metrics.EXPIRED.inc(n_requests)
            log.info("a request for call %.80r expired: the call did not come to this worker", call)
