"""Taking the outbox's events to the broker, in order for each call. One that fails holds up no other call."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import aiomqtt
from paho.mqtt.reasoncodes import ReasonCode

from streamsv.service import metrics
from streamsv.service.mqtt_client import ACKNOWLEDGEMENT_SECONDS, ReportingClient
from streamsv.service.outbox import Outbox, QueuedMessage

log = logging.getLogger(__name__)

WINDOW = 100
"""Events in flight."""

_RETRY_SECONDS = 2
_MOST_STRIKES = 3  # An event is set aside when so many connections were lost with it alone in flight.
_HOPELESS = (0x90, 0x95, 0x99)  # The topic is invalid, the packet too large, or the payload's format invalid.
_ACCEPT = b'"decision":"accept"'
_ENDS_AN_ACCEPT = {"decision": b'"decision":"revoked"', "end": b'"verified":"'}


def _call_and_kind(message: QueuedMessage) -> tuple[str, str]:
    call, _, kind = message.topic.rpartition("/")
    return call, kind


class Delivery:
    """It outlives connections, so that it can tell an event which keeps breaking them.

    An event that the broker refuses stays in the outbox, with its call's later ones, and is tried again.
    `lapse_accepts` is awaited when an event that ends an `accept` has to be given up.
    """

    def __init__(self, outbox: Outbox, lapse_accepts: Callable[[], Awaitable[None]]) -> None:
        self._outbox = outbox
        self._lapse_accepts = lapse_accepts
        self._is_stopping = False
        self._in_flight: list[QueuedMessage] = []
        self._one_at_a_time_until = 0
        self._strikes = (0, 0)
        """The number of the event under suspicion, and how many connections were lost over it."""
        self._allowed_kinds: set[str] = set()
        self._held_calls: set[str] = set()
        self._last_sent = 0
        self.problem: str | None = None
        """What the broker refuses, while it does."""

    def stop(self) -> None:
        """Let `run` return once all has been delivered that can be."""
        self._is_stopping = True
        self._outbox.has_news.set()

    async def run(self, client: ReportingClient) -> None:
        """Deliver over one connection, until that fails or `stop` is called."""
        await self._blame_lost_connection()
        self._allowed_kinds.clear()
        self._outbox.transient.clear()
        retry_at = 0.0
        while True:
            if time.monotonic() >= retry_at:
                retry_at = time.monotonic() + _RETRY_SECONDS
                self._held_calls.clear()
                self._last_sent = 0
            self._outbox.has_news.clear()
            for topic, payload in self._outbox.transient.items():
                client.send_transient(topic, payload)
            self._outbox.transient.clear()

            waiting = self._outbox.oldest(WINDOW, after=self._last_sent) if len(self._held_calls) < WINDOW else []
            if waiting:
                await self._send(client, self._next_batch(waiting))
                continue
            if not self._held_calls:
                self.problem = None
            if self._is_stopping:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS):
                    await self._outbox.has_news.wait()

    def _next_batch(self, waiting: list[QueuedMessage]) -> list[QueuedMessage]:
        """Choose what can be in flight together. No event may overtake a refused one of its call.

        So it waits for the answer to one of a kind that the broker has yet to take, and always for that to an `accept`.
        """
        batch = []
        calls_in_doubt = set()
        has_left_one = False
        for message in waiting:
            call, kind = _call_and_kind(message)
            has_left_one |= call in calls_in_doubt
            if not has_left_one:
                self._last_sent = message.number
            if call in calls_in_doubt or call in self._held_calls:
                continue
            batch.append(message)
            if message.number <= self._one_at_a_time_until:
                break
            if kind not in self._allowed_kinds or _ACCEPT in message.payload:
                calls_in_doubt.add(call)
        return batch

    async def _send(self, client: ReportingClient, batch: list[QueuedMessage]) -> None:
        self._in_flight = []
        for message in batch:
            if client.can_carry(message.topic, message.payload):
                self._in_flight.append(message)
            else:
                await self._set_aside(message, f"the broker takes packets of {client.max_packet_bytes} bytes at most")
        if not self._in_flight:
            await asyncio.sleep(0)
            return
        acknowledgements = [client.send(message.topic, message.payload) for message in self._in_flight]
        _, unanswered = await asyncio.wait(acknowledgements, timeout=ACKNOWLEDGEMENT_SECONDS)
        sent = self._in_flight
        self._in_flight = []
        for message, acknowledgement in zip(sent, acknowledgements, strict=True):
            if acknowledgement.done():
                await self._take_answer(message, acknowledgement.result())
        if unanswered:
            raise aiomqtt.MqttError("the broker does not answer")

    async def _take_answer(self, message: QueuedMessage, code: ReasonCode) -> None:
        call, kind = _call_and_kind(message)
        if not code.is_failure:
            self._outbox.remove([message.number])
            self._allowed_kinds.add(kind)
        elif code.value in _HOPELESS:
            await self._set_aside(message, str(code))
        else:
            self._allowed_kinds.clear()
            self._held_calls.add(call)
            problem = f"the broker refuses `{kind}` events: {code}"
            if not self.problem:
                log.error("%s; they stay in the outbox", problem)
            self.problem = problem

    async def _blame_lost_connection(self) -> None:
        """Send singly what was in flight when the last connection was lost, and give up one that keeps doing that."""
        lost = self._in_flight
        self._in_flight = []
        if not lost:
            return
        self._one_at_a_time_until = max(self._one_at_a_time_until, lost[-1].number)
        suspect, n_strikes = self._strikes
        if len(lost) == 1:
            self._strikes = lost[0].number, (n_strikes + 1 if lost[0].number == suspect else 1)
            if self._strikes[1] >= _MOST_STRIKES:
                await self._set_aside(lost[0], "the broker drops the connection over it")

    async def _set_aside(self, message: QueuedMessage, cause: str) -> None:
        log.error("an event of %d bytes on %s is set aside: %s", len(message.payload), message.topic, cause)
        metrics.SET_ASIDE.inc()
        marker = _ENDS_AN_ACCEPT.get(_call_and_kind(message)[1])
        if marker and marker in message.payload:
            await self._lapse_accepts()
        self._outbox.set_aside(message)
