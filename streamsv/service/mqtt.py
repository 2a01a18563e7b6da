"""A worker's connection to the broker: its session and status, the proof that both ways work, and reconnection."""

import asyncio
import logging
import math
import random
import secrets
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import Any, NamedTuple

import aiomqtt
import msgspec
from aiomqtt.exceptions import MqttConnectError
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from streamsv.bus.broker import Broker
from streamsv.bus.messages import Status
from streamsv.bus.topics import Topics
from streamsv.service.delivery import WINDOW, Delivery
from streamsv.service.mqtt_client import NoConnack, ReportingClient
from streamsv.service.outbox import Outbox

log = logging.getLogger(__name__)

NO_BROKER = "no broker"

_MAX_UNREAD = 10_000
_FIRST_DELAY = 0.2
_LONGEST_DELAY = 5.0
_SETTLED_SECONDS = 10  # After a connection that lasted so long, the back-off starts afresh.
_KEEP_ALIVE_SECONDS = 15
_ECHO_SECONDS = 3
_RECHECK_SECONDS = 2
_PROBE = "streamsv-probe-"
"""A call's id that starts so is a worker's test of its own subscription."""
_UNSUPPORTED_VERSION = 0x84
_RETAIN_NOT_SUPPORTED = 0x9A


class Message(NamedTuple):
    """What came on a topic that ends in `name`/`kind`."""

    name: str
    kind: str
    payload: bytes
    sent_after: float
    """On the monotonic clock. For a message that the broker kept through an outage, it is when that began."""


class _Subscription(NamedTuple):
    filter: str
    listener: Callable[[Message], None]
    wants_retained: bool


class MqttConnection:
    """Speaks MQTT 5, or 3.1.1 to a broker that knows no better. The broker keeps its session for `session_seconds`."""

    def __init__(self, topics: Topics, outbox: Outbox, status: Status, session_seconds: float) -> None:
        self._topics = topics
        self._status = status
        self._status_topic = topics.worker(status.worker)
        self._session_seconds = session_seconds
        self._identifier = f"streamsv-{status.worker}-{secrets.token_hex(4)}"
        self._delivery = Delivery(outbox, self._lapse_accepts)
        self._subscriptions: dict[str, _Subscription] = {}
        self._client: ReportingClient | None = None
        self._echoes: dict[str, asyncio.Event] = {}
        self._problem: str | None = None
        self._lost_at: float | None = None
        """When the last connection was lost, until what the broker kept since then has been read."""
        self._has_had_version_5 = False
        self._is_version_5 = True
        self._may_retain = True
        self._must_announce = asyncio.Event()
        self._is_stopping = False

    @property
    def is_connected(self) -> bool:
        return self._client is not None

    def problems(self) -> list[str]:
        """List what keeps events from going out or requests from coming in."""
        found = [self._problem, self._delivery.problem] if self._client else [NO_BROKER, self._problem]
        return [problem for problem in found if problem]

    def listen(self, filter: str, listener: Callable[[Message], None], retained: bool = False) -> None:
        """Subscribe, before `run`. Filters differ in their last level. Retained messages are ignored unless wanted."""
        self._subscriptions[self._topics.parse(filter)[1]] = _Subscription(filter, listener, retained)

    async def send_now(self, topic: str, payload: bytes) -> bool:
        """Publish past the outbox, and say whether the broker took the message."""
        with suppress(aiomqtt.MqttError):
            if self._client:
                return not (await self._client.send_and_wait(topic, payload)).is_failure
        return False

    def greet_new_worker(self) -> None:
        """Publish this worker's status again, if the broker retains none for a newcomer to read."""
        if not self._may_retain:
            self._must_announce.set()

    def stop(self) -> None:
        """Let `run` return once the outbox is empty, or the broker is found gone."""
        self._is_stopping = True
        self._delivery.stop()

    async def run(self, broker: Broker) -> None:
        """Stay connected until `stop`."""
        delay = _FIRST_DELAY / 2
        while not self._is_stopping:
            began = time.monotonic()
            try:
                await self._converse(broker)
            except* aiomqtt.MqttError as errors:
                error = errors.exceptions[0]
                log.warning("no connection to the broker at %s: %s", broker.address, error.__cause__ or error)
                is_refusal = isinstance(error, MqttConnectError)
                self._problem = f"the broker refuses the connection: {error}" if is_refusal else None
            if self._client:
                self._lost_at = self._lost_at or time.monotonic()
            was_settled = self._client and time.monotonic() - began > _SETTLED_SECONDS
            self._client = None
            delay = _FIRST_DELAY if was_settled else min(2 * delay, _LONGEST_DELAY)
            if not self._is_stopping:
                await asyncio.sleep(delay * random.uniform(0.5, 1))

    async def _converse(self, broker: Broker) -> None:
        async with AsyncExitStack() as stack:
            client = await self._connect(broker, stack)
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            dispatching = tasks.create_task(self._dispatch(client))
            may_deliver = await self._check(client)
            self._client = client
            self._lost_at = None
            log.info("connected to the broker at %s", broker.address)
            while not (may_deliver or self._is_stopping):
                await asyncio.sleep(_RECHECK_SECONDS)
                may_deliver = await self._check(client)

            checking = tasks.create_task(self._keep_checking(client))
            if may_deliver:
                await self._delivery.run(client)
            checking.cancel()
            await client.send_and_wait(self._status_topic, self._status_json("offline"), self._may_retain)
            dispatching.cancel()

    async def _connect(self, broker: Broker, stack: AsyncExitStack) -> ReportingClient:
        """Connect with as much of MQTT as the broker has."""
        self._is_version_5 = True
        self._may_retain = True
        while True:
            try:
                client = await stack.enter_async_context(broker.client(ReportingClient, **self._options()))
            except (MqttConnectError, NoConnack) as error:
                code = getattr(error, "rc", _UNSUPPORTED_VERSION)
                if code == _RETAIN_NOT_SUPPORTED and self._may_retain:
                    self._may_retain = False
                elif code == _UNSUPPORTED_VERSION and self._is_version_5 and not self._has_had_version_5:
                    self._is_version_5 = False
                else:
                    raise
            else:
                self._has_had_version_5 = self._is_version_5
                return client

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = {
            "identifier": self._identifier,
            "will": aiomqtt.Will(self._status_topic, self._status_json("offline"), qos=1, retain=self._may_retain),
            "keepalive": _KEEP_ALIVE_SECONDS,
            "max_inflight_messages": WINDOW,
            "max_queued_incoming_messages": _MAX_UNREAD,
        }
        if self._is_version_5:  # A session of MQTT 3.1.1 would keep requests for ever.
            properties = Properties(PacketTypes.CONNECT)
            properties.SessionExpiryInterval = math.ceil(min(self._session_seconds, 3600))
            options |= {"protocol": aiomqtt.ProtocolVersion.V5, "clean_start": False, "properties": properties}
        return options

    def _status_json(self, status: str) -> bytes:
        return msgspec.json.encode(msgspec.structs.replace(self._status, status=status))

    async def _check(self, client: ReportingClient) -> bool:
        """Subscribe, go online, and prove that both work. Returns whether events can be trusted to the broker."""
        refused_filter = await self._subscribe(client)
        echo = self._echoes[self._status_topic] = asyncio.Event()
        code = await client.send_and_wait(self._status_topic, self._status_json("online"), self._may_retain)
        if code.is_failure:
            self._report(f"the broker refuses this worker's status on {self._status_topic}: {code}")
            return False
        if refused_filter:
            self._report(f"the broker refuses the subscription to {refused_filter}")
        elif not await _happens(echo):
            self._report(f"nothing comes back on {self._status_topic}; see the broker's ACL")
        elif not await self._claims_come_back(client):
            self._report(f"no claim comes in on {self._topics.call(None, 'claim')}; see the broker's ACL")
        else:
            self._report(None)
        return self._is_version_5 or await _happens(echo)  # MQTT 3.1.1 acknowledges even what it drops.

    async def _subscribe(self, client: ReportingClient) -> str | None:
        """Subscribe to every filter, and return the first that is refused."""
        filters = [subscription.filter for subscription in self._subscriptions.values()]
        how: Any = SubscribeOptions(qos=1, retainAsPublished=True) if self._is_version_5 else 1
        codes = await client.subscribe([(filter, how) for filter in filters])
        refused = (filter for filter, code in zip(filters, codes, strict=True) if getattr(code, "is_failure", False))
        return next(refused, None)

    async def _claims_come_back(self, client: ReportingClient) -> bool:
        """Send this worker a claim, as Mosquitto grants any subscription and then drops what its ACL forbids."""
        if not (self._is_version_5 and self._status.sources):  # With no source, no call can be claimed from outside.
            return True
        topic = self._topics.call(_PROBE + self._status.worker, "claim")
        echo = self._echoes[topic] = asyncio.Event()
        may_not_write = (await client.send_and_wait(topic, b'{"speaker":"probe"}')).is_failure
        return may_not_write or await _happens(echo)

    def _report(self, problem: str | None) -> None:
        if problem and problem != self._problem:
            log.error("%s", problem)
        self._problem = problem

    async def _keep_checking(self, client: ReportingClient) -> None:
        """Check again while there is a problem, and publish the status again whenever that is needed."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._must_announce.wait(), _RECHECK_SECONDS)
            if self._must_announce.is_set() or self._problem:
                self._must_announce.clear()
                await self._check(client)

    async def _lapse_accepts(self) -> None:
        """Go offline for a moment, which tells every consumer that no `accept` of this worker's holds."""
        assert self._client
        await self._client.send_and_wait(self._status_topic, self._status_json("offline"), self._may_retain)
        self._must_announce.set()

    async def _dispatch(self, client: ReportingClient) -> None:
        async for message in client.messages:
            topic = message.topic.value
            if topic in self._echoes:
                self._take_echo(topic, message.payload)
            if not topic.startswith(self._topics.prefix):
                continue
            name, kind = self._topics.parse(topic)
            subscription = self._subscriptions.get(kind)
            if subscription and (subscription.wants_retained or not message.retain) and not name.startswith(_PROBE):
                try:
                    subscription.listener(Message(name, kind, message.payload, self._lost_at or time.monotonic()))
                except Exception:
                    log.exception("a message on %.200r could not be handled", topic)

    def _take_echo(self, topic: str, payload: bytes) -> None:
        """Take a message on one of this worker's own topics. What the broker had kept comes before any such."""
        if topic != self._status_topic or payload == self._status_json("online"):
            self._echoes[topic].set()
            self._lost_at = None
        elif self._echoes[topic].is_set() and not self._is_stopping:  # The will of an earlier process has come late.
            self._must_announce.set()


async def _happens(event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), _ECHO_SECONDS)
    return event.is_set()
