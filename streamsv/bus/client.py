"""A typed client for the bus: make a claim and await its decision, or follow every event."""

import asyncio
import uuid
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Self

import aiomqtt
import msgspec

from streamsv.bus.broker import Broker
from streamsv.bus.messages import (
    CALL_EVENTS,
    ClaimRequest,
    DecisionEvent,
    EndEvent,
    EnrollRequest,
    Event,
    PromptEvent,
    Request,
    Status,
    checked_request,
)
from streamsv.bus.topics import Topics, canonical
from streamsv.validation import BAD_JSON

MAX_WAITING = 10_000
"""Events that one reader may leave unread."""

_TYPES: dict[str, type[Event | Status]] = {**CALL_EVENTS, Status.kind: Status}
_Queue = asyncio.Queue[Event | Status | ConnectionError]
OnPrompt = Callable[[PromptEvent], None]


class CallEndedError(Exception):
    """The call ended, or was refused, before it had the request."""


class Client:
    """An async context manager. It raises ConnectionError and never reconnects: a `revoked` may have been missed."""

    def __init__(self, url: str = "mqtt://127.0.0.1:1883", topic_prefix: str = "streamsv/v1") -> None:
        self._broker = Broker.from_url(url)
        self._topics = Topics(topic_prefix)
        self._stack = AsyncExitStack()
        self._readers: dict[str | None, list[_Queue]] = {}
        self._seen: OrderedDict[str, None] = OrderedDict()

    async def __aenter__(self) -> Self:
        async with self._as_connection_error():
            self._mqtt = await self._stack.enter_async_context(self._broker.client(aiomqtt.Client))
        self._mqtt.pending_calls_threshold = MAX_WAITING
        self._stack.callback(asyncio.create_task(self._dispatch()).cancel)
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(aiomqtt.MqttError):
            await self._stack.aclose()

    async def claim(
        self,
        call: str,
        speaker: str,
        *,
        text: str | None = None,
        challenge: OnPrompt | None = None,
        seconds: float | None = 120,
    ) -> DecisionEvent:
        """Return a claim's decision, or raise TimeoutError after `seconds`. `events` tells of any later revocation.

        With `challenge`, the caller must read out the digits that it is given.
        """
        request = ClaimRequest(speaker, str(uuid.uuid4()), text=text, challenge=bool(challenge))
        return await self._ask(canonical(call), request, challenge, seconds)

    async def enroll(
        self,
        call: str,
        speaker: str,
        *,
        consent: str | None = None,
        text: str | None = None,
        challenge: OnPrompt | None = None,
        seconds: float | None = 300,
    ) -> DecisionEvent:
        request = EnrollRequest(speaker, str(uuid.uuid4()), text=text, challenge=bool(challenge), consent=consent)
        return await self._ask(canonical(call), request, challenge, seconds)

    @asynccontextmanager
    async def events(self, call: str | None = None) -> AsyncIterator[AsyncIterator[Event | Status]]:
        """Give each event once from now on: one call's or every call's, and every worker's status."""
        call = call and canonical(call)
        queue = _Queue()
        topics = [self._topics.call(call, kind) for kind in CALL_EVENTS]
        self._readers.setdefault(call, []).append(queue)
        try:
            async with self._as_connection_error():
                await self._mqtt.subscribe([(topic, 1) for topic in (*topics, self._topics.worker(None))])
            yield self._read(queue)
        finally:
            self._readers[call].remove(queue)
            if not self._readers[call]:
                del self._readers[call]
                with suppress(aiomqtt.MqttError):
                    await self._mqtt.unsubscribe(topics)

    async def _ask(
        self, call: str, request: Request, on_prompt: OnPrompt | None, seconds: float | None
    ) -> DecisionEvent:
        checked_request(request.kind, payload := msgspec.json.encode(request))
        async with self.events(call) as events, asyncio.timeout(seconds), self._as_connection_error():
            await self._mqtt.publish(self._topics.call(call, request.kind), payload, qos=1)
            while True:
                match event := await anext(events):
                    case DecisionEvent(claim_id=request.claim_id):
                        return event
                    case PromptEvent(claim_id=request.claim_id) if on_prompt:
                        on_prompt(event)
                    case EndEvent(reason=reason) if reason != "new_stream":
                        raise CallEndedError(f"call {call} ended as {reason}")

    @staticmethod
    async def _read(queue: _Queue) -> AsyncIterator[Event | Status]:
        while not isinstance(event := await queue.get(), ConnectionError):
            yield event
        raise event

    async def _dispatch(self) -> None:
        try:
            async with self._as_connection_error():
                async for message in self._mqtt.messages:
                    with suppress(*BAD_JSON, ValueError, KeyError):  # it is no event of ours
                        kind = self._topics.parse(message.topic.value)[1]
                        self._deliver(msgspec.json.decode(message.payload, type=_TYPES[kind]))
        except ConnectionError as error:
            for queue in (queue for queues in self._readers.values() for queue in queues):
                queue.put_nowait(error)

    def _deliver(self, event: Event | Status) -> None:
        if isinstance(event, Event):
            if event.id in self._seen:
                return
            self._seen[event.id] = None
            if len(self._seen) > MAX_WAITING:
                self._seen.popitem(last=False)
        for call in [event.call, None] if isinstance(event, Event) else self._readers:
            for queue in self._readers.get(call, []):
                if queue.qsize() < MAX_WAITING:
                    queue.put_nowait(event)
                elif queue.qsize() == MAX_WAITING:
                    queue.put_nowait(ConnectionError(f"over {MAX_WAITING} events were left unread"))

    @asynccontextmanager
    async def _as_connection_error(self) -> AsyncIterator[None]:
        try:
            yield
        except aiomqtt.MqttError as error:
            raise ConnectionError(f"no connection to the broker at {self._broker.address}: {error}") from None
