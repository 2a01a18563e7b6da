"""The embedded MQTT broker, for trying streamsv out. It listens on loopback only.

With no password, a client can claim and listen. Anything else takes the user `streamsv`, whose password is in the data
folder. The rules override amqtt's private methods, so pyproject.toml holds that library to its minor version.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

from amqtt.adapters import BufferReader
from amqtt.broker import Broker
from amqtt.errors import BrokerError, MQTTError
from amqtt.mqtt.packet import MQTTFixedHeader

from streamsv.bus.messages import REQUESTS
from streamsv.errors import InputError
from streamsv.plugin.dialect import same_secret
from streamsv.service.secret_files import kept_secret
from streamsv.settings import Settings
from streamsv.validation import Address

log = logging.getLogger(__name__)

USER = "streamsv"
PASSWORD_FILE = "broker.password"

_MAX_CONNECT = 65_536
_VERSION_3_1_1 = b"\x00\x04MQTT\x04"  # How a CONNECT of that version begins.
_UNACCEPTABLE_VERSION = b"\x20\x02\x00\x01"  # A CONNACK.


class _GuardedBroker(Broker):
    def __init__(self, address: Address, password: str, topic_prefix: str) -> None:
        listener = {"type": "tcp", "bind": str(address), "max_connections": 256}
        super().__init__({"listeners": {"default": listener}, "plugins": {}, "session_expiry_interval": 60})
        self._password = password
        self._prefix = topic_prefix

    def _is_trusted(self, session: Any) -> bool:
        return bool(self._password) and session.username == USER and same_secret(session.password or "", self._password)

    async def _initialize_client_session(self, reader: Any, writer: Any, *peer: Any) -> Any:
        """Refuse a CONNECT of another version. amqtt would misread it, and wait for bytes that never come."""
        try:
            header = await MQTTFixedHeader.from_stream(reader)
            body = (
                await reader.read(header.remaining_length) if header and header.remaining_length < _MAX_CONNECT else b""
            )
        except (EOFError, ConnectionError):
            body = b""
        if not body.startswith(_VERSION_3_1_1):
            writer.write(_UNACCEPTABLE_VERSION)
            await writer.close()
            raise MQTTError("the client does not speak MQTT 3.1.1")
        return await super()._initialize_client_session(BufferReader(header.to_bytes() + body), writer, *peer)

    async def _authenticate(self, session: Any, _: Any) -> bool:
        """Refuse a wrong password. A client with none may leave no will, as that is published unchecked."""
        if not self._is_trusted(session):
            session.will_flag = False
        return session.username != USER or self._is_trusted(session)

    async def _handle_message_delivery(self, session: Any, handler: Any, delivered: Any) -> bool:
        message = delivered.result()
        if message and message.topic.startswith(f"{self._prefix}/"):
            kind = message.topic.rpartition("/")[2]
            if kind in REQUESTS and message.publish_packet and message.publish_packet.retain_flag:
                return True  # MQTT 3.1.1 would pass it on with no sign that it is retained.
            if kind != "claim" and not self._is_trusted(session):
                log.warning("the embedded broker dropped a message on %.200r: that needs its password", message.topic)
                return True
        return await super()._handle_message_delivery(session, handler, delivered)

    async def _publish_retained_messages_for_subscription(self, subscription: tuple[str, int], session: Any) -> None:
        """Send only what the client has subscribed to. amqtt would go by every client's subscriptions."""
        subscribers = self.subscriptions.get(subscription[0], [])
        if any(subscriber.client_id == session.client_id for subscriber, _ in subscribers):
            await super()._publish_retained_messages_for_subscription(subscription, session)


@asynccontextmanager
async def embedded_broker(settings: Settings) -> AsyncIterator[str]:
    """Run the broker, and give the URL by which a worker connects. The data folder must exist."""
    address = Address("127.0.0.1", settings.broker_port)
    password = kept_secret(settings.data / PASSWORD_FILE)
    for chatty in ("amqtt", "transitions"):  # They log payloads, and tracebacks for every peer that leaves.
        logging.getLogger(chatty).setLevel(logging.CRITICAL + 1)
    broker = _GuardedBroker(address, password, settings.topic_prefix)
    try:
        await broker.start()
    except BrokerError as error:
        raise InputError(
            f"the embedded broker cannot listen on {address}: {error.__cause__ or error}. "
            f"To use a broker that is already there, pass --mqtt mqtt://{address}"
        ) from error
    log.info("the embedded broker is listening on mqtt://%s", address)
    log.info("to enrol through it, be the user %s with the password in %s", USER, settings.data / PASSWORD_FILE)
    try:
        yield f"mqtt://{USER}:{quote(password, safe='')}@{address}"
    finally:
        await broker.shutdown()
