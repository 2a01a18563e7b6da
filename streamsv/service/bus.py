"""The connection to the MQTT broker: requests in, the outbox out, and reconnection."""

import asyncio
import logging
import random
from collections.abc import Callable

import aiomqtt
import msgspec

from streamsv.bus.broker import Broker
from streamsv.bus.messages import REQUESTS, Status
from streamsv.bus.topics import Topics
from streamsv.service.outbox import Outbox

log = logging.getLogger(__name__)

_WINDOW = 100  # events in flight
_MAX_WAITING = 10_000  # requests not yet read, and progress messages not yet sent
_FIRST_DELAY, _LONGEST_DELAY = 0.2, 5.0
_KEEP_ALIVE_SECONDS = 15


class Bus:
    def __init__(self, topics: Topics, outbox: Outbox) -> None:
        self._topics, self._outbox = topics, outbox
        self._status_topic = topics.worker(outbox.worker)
        self._work = asyncio.Event()
        self._passing: dict[str, bytes] = {}
        self._stopping = False
        self.connected = False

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

    async def run(self, broker: Broker, status: Status, on_request: Callable[[str, bytes], None]) -> None:
        delay = _FIRST_DELAY
        while not self._stopping:
            try:
                await self._converse(broker, status, on_request)
            except* aiomqtt.MqttError as errors:
                delay = _FIRST_DELAY if self.connected else min(2 * delay, _LONGEST_DELAY)
                log.warning("no connection to the broker at %s: %s", broker.address, errors.exceptions[0])
            finally:
                self.connected = False
            if not self._stopping:
                await asyncio.sleep(delay * random.uniform(0.5, 1))

    async def _converse(self, broker: Broker, status: Status, on_request: Callable[[str, bytes], None]) -> None:
        offline = msgspec.json.encode(msgspec.structs.replace(status, status="offline"))
        client = broker.client(
            identifier=f"streamsv-{status.worker}",
            will=aiomqtt.Will(self._status_topic, offline, qos=1, retain=True),
            keepalive=_KEEP_ALIVE_SECONDS,
            max_inflight_messages=_WINDOW,
            max_queued_incoming_messages=_MAX_WAITING,
        )
        client.pending_calls_threshold = _WINDOW
        async with client, asyncio.TaskGroup() as tasks:
            listening = tasks.create_task(self._listen(client, on_request))
            await client.subscribe([(self._topics.call(None, kind), 1) for kind in REQUESTS])
            await client.publish(self._status_topic, msgspec.json.encode(status), qos=1, retain=True)
            self.connected = True
            log.info("connected to the broker at %s", broker.address)
            await self._deliver(client)
            await client.publish(self._status_topic, offline, qos=1, retain=True)
            listening.cancel()

    async def _listen(self, client: aiomqtt.Client, on_request: Callable[[str, bytes], None]) -> None:
        async for message in client.messages:
            if not message.retain:
                on_request(message.topic.value, message.payload)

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
