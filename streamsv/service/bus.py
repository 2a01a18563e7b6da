"""The connection to the MQTT broker: requests in, the outbox out, and reconnection."""

import asyncio
import logging
import random
from collections.abc import Callable
from contextlib import suppress

import aiomqtt
import msgspec

from streamsv.bus.broker import Broker
from streamsv.bus.messages import Status
from streamsv.bus.topics import Topics
from streamsv.service.outbox import Outbox

log = logging.getLogger(__name__)

_WINDOW = 100  # events in flight
_MAX_WAITING = 10_000  # requests not yet read, and progress messages not yet sent
_FIRST_DELAY, _LONGEST_DELAY = 0.2, 5.0
_KEEP_ALIVE_SECONDS = 15


Listener = Callable[[str, str, bytes], None]
"""Takes the last two levels of the topic, and the payload."""


class Bus:
    def __init__(self, topics: Topics, outbox: Outbox) -> None:
        self._topics, self._outbox = topics, outbox
        self._status_topic = topics.worker(outbox.worker)
        self._work = asyncio.Event()
        self._passing: dict[str, bytes] = {}
        self._filters: list[str] = []
        self._listeners: dict[str, tuple[Listener, bool]] = {}
        self._client: aiomqtt.Client | None = None
        self._stopping = False

    @property
    def connected(self) -> bool:
        return self._client is not None

    def listen(self, filter: str, listener: Listener, retained: bool = False) -> None:
        """Before `run`. Filters differ in their last level. Retained messages are ignored unless asked for."""
        self._filters.append(filter)
        self._listeners[self._topics.parse(filter)[1]] = listener, retained

    async def send_now(self, topic: str, payload: bytes) -> bool:
        """Whether the broker took it."""
        with suppress(aiomqtt.MqttError):
            if self._client:
                await self._client.publish(topic, payload, qos=1)
                return True
        return False

    def send_if_connected(self, topic: str, payload: bytes) -> None:
        """For what is only worth having now. A newer message replaces one still waiting on its topic."""
        if self.connected and len(self._passing) < _MAX_WAITING:
            self._passing[topic] = payload

    def wake(self) -> None:
        """Put new events on disk, and then on their way."""
        self._outbox.flush()
        if self._outbox or self._passing:
            self._work.set()

    def stop(self) -> None:
        """Let `run` return once the outbox is empty, or the broker is found gone."""
        self._stopping = True
        self._work.set()

    async def run(self, broker: Broker, status: Status) -> None:
        delay = _FIRST_DELAY
        while not self._stopping:
            try:
                await self._converse(broker, status)
            except* aiomqtt.MqttError as errors:
                delay = _FIRST_DELAY if self.connected else min(2 * delay, _LONGEST_DELAY)
                log.warning("no connection to the broker at %s: %s", broker.address, errors.exceptions[0])
            finally:
                self._client = None
            if not self._stopping:
                await asyncio.sleep(delay * random.uniform(0.5, 1))

    async def _converse(self, broker: Broker, status: Status) -> None:
        offline = msgspec.json.encode(msgspec.structs.replace(status, status="offline"))
        client = broker.client(
            identifier=f"streamsv-{status.worker}",
            will=aiomqtt.Will(self._status_topic, offline, qos=1, retain=True),
            keepalive=_KEEP_ALIVE_SECONDS,
            max_inflight_messages=_WINDOW,
            max_queued_incoming_messages=_MAX_WAITING,
        )
        client.pending_calls_threshold = _MAX_WAITING
        async with client, asyncio.TaskGroup() as tasks:
            listening = tasks.create_task(self._dispatch(client))
            await client.subscribe([(filter, 1) for filter in self._filters])
            await client.publish(self._status_topic, msgspec.json.encode(status), qos=1, retain=True)
            self._client = client
            log.info("connected to the broker at %s", broker.address)
            await self._deliver(client)
            await client.publish(self._status_topic, offline, qos=1, retain=True)
            listening.cancel()

    async def _dispatch(self, client: aiomqtt.Client) -> None:
        async for message in client.messages:
            if message.topic.value.startswith(self._topics.prefix):
                name, kind = self._topics.parse(message.topic.value)
                listener, retained = self._listeners.get(kind, (None, False))
                if listener and (retained or not message.retain):
                    listener(name, kind, message.payload)

    async def _deliver(self, client: aiomqtt.Client) -> None:
        while self._outbox or not self._stopping:
            self._work.clear()
            passing, self._passing = self._passing, {}
            for topic, payload in passing.items():
                await client.publish(topic, payload)
            if letters := self._outbox.oldest(_WINDOW):
                await asyncio.gather(*(client.publish(letter.topic, letter.payload, qos=1) for letter in letters))
                self._outbox.acknowledge(letters[-1].number)
            else:
                await self._work.wait()
