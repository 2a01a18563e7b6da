"""The connection to the MQTT broker: requests in, the outbox out, and reconnection."""

import asyncio
import logging
import random
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import aiomqtt
import msgspec

from streamsv.errors import InputError
from streamsv.plugin import Address
from streamsv.service.messages import Status, Topics
from streamsv.service.outbox import Outbox

log = logging.getLogger(__name__)

_WINDOW = 100  # events in flight
_MAX_WAITING = 10_000  # requests not yet read, and progress messages not yet sent
_FIRST_DELAY, _LONGEST_DELAY = 0.2, 5.0
_KEEP_ALIVE_SECONDS = 15


@dataclass(frozen=True)
class Broker:
    address: Address
    tls: bool = False
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def from_url(cls, url: str) -> Self:
        """The error does not repeat the URL, which may hold a password."""
        with suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme in ("mqtt", "mqtts") and parts.hostname and not (parts.path.strip("/") or parts.fragment):
                tls = parts.scheme == "mqtts"
                username, password = (text and unquote(text) for text in (parts.username, parts.password))
                return cls(Address(parts.hostname, parts.port or (8883 if tls else 1883)), tls, username, password)
        raise InputError("the broker's URL must look like mqtt://HOST:PORT or mqtts://USER:PASSWORD@HOST:PORT")

    def client(self, **options: Any) -> aiomqtt.Client:
        return aiomqtt.Client(
            *self.address,
            username=self.username,
            password=self.password,
            tls_params=aiomqtt.TLSParameters() if self.tls else None,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            **options,
        )


class Bus:
    def __init__(self, broker: Broker, topics: Topics, outbox: Outbox) -> None:
        self._broker, self._topics, self._outbox = broker, topics, outbox
        self._status_topic = topics.status(outbox.worker)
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

    async def run(self, status: Status, on_request: Callable[[str, bytes], None]) -> None:
        delay = _FIRST_DELAY
        while not self._stopping:
            try:
                await self._converse(status, on_request)
            except* aiomqtt.MqttError as errors:
                delay = _FIRST_DELAY if self.connected else min(2 * delay, _LONGEST_DELAY)
                log.warning("no connection to the broker at %s: %s", self._broker.address, errors.exceptions[0])
            finally:
                self.connected = False
            if not self._stopping:
                await asyncio.sleep(delay * random.uniform(0.5, 1))

    async def _converse(self, status: Status, on_request: Callable[[str, bytes], None]) -> None:
        offline = msgspec.json.encode(msgspec.structs.replace(status, status="offline"))
        client = self._broker.client(
            identifier=f"streamsv-{status.worker}",
            will=aiomqtt.Will(self._status_topic, offline, qos=1, retain=True),
            keepalive=_KEEP_ALIVE_SECONDS,
            max_inflight_messages=_WINDOW,
            max_queued_incoming_messages=_MAX_WAITING,
        )
        client.pending_calls_threshold = _WINDOW
        async with client, asyncio.TaskGroup() as tasks:
            listening = tasks.create_task(self._listen(client, on_request))
            await client.subscribe([(topic, 1) for topic in self._topics.requests])
            await client.publish(self._status_topic, msgspec.json.encode(status), qos=1, retain=True)
            self.connected = True
            log.info("connected to the broker at %s", self._broker.address)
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
