"""aiomqtt's client, made to tell what MQTT 5 brokers say: their limits, and why they refuse a message.

It overrides aiomqtt's private callbacks, so pyproject.toml holds that library to its major version.
"""

import asyncio
from typing import Any, Self

import aiomqtt
from paho.mqtt.reasoncodes import ReasonCode

ACKNOWLEDGEMENT_SECONDS = 10


class NoConnack(aiomqtt.MqttError):
    """The broker hung up or kept silent, as some do that know only MQTT 3.1.1."""


class ReportingClient(aiomqtt.Client):
    """A client for one connection."""

    max_packet_bytes: int | None = None
    """The largest packet that the broker takes, if it has said."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._acknowledgements: dict[int, asyncio.Future[ReasonCode]] = {}

    async def __aenter__(self) -> Self:
        try:
            return await super().__aenter__()
        except aiomqtt.MqttError as error:
            is_silent = type(error) is aiomqtt.MqttError and self._client.socket()
            self._client.disconnect()  # aiomqtt would leave the socket open.
            if is_silent:
                raise NoConnack("it did not answer in time") from None
            raise

    def send(self, topic: str, payload: bytes, retain: bool = False) -> asyncio.Future[ReasonCode]:
        """Publish with QoS 1. The future gives the broker's reason code, which MQTT 3.1.1 always has as success."""
        sent = self._client.publish(topic, payload, qos=1, retain=retain)
        if sent.rc:
            raise aiomqtt.MqttCodeError(sent.rc)
        self._acknowledgements[sent.mid] = asyncio.get_running_loop().create_future()
        return self._acknowledgements[sent.mid]

    def send_transient(self, topic: str, payload: bytes) -> None:
        """Publish with QoS 0, unless the message is too large for the broker."""
        if self.can_carry(topic, payload):
            self._client.publish(topic, payload)

    async def send_and_wait(self, topic: str, payload: bytes, retain: bool = False) -> ReasonCode:
        """Do `send`, and wait for the answer. Raises MqttError if none comes in time."""
        try:
            return await asyncio.wait_for(self.send(topic, payload, retain), ACKNOWLEDGEMENT_SECONDS)
        except TimeoutError:
            raise aiomqtt.MqttError("the broker does not answer") from None

    def can_carry(self, topic: str, payload: bytes) -> bool:
        """Say whether a message fits in the broker's largest packet, with the longest header that it may need."""
        return not self.max_packet_bytes or len(topic.encode()) + len(payload) + 10 <= self.max_packet_bytes

    def _on_connect(self, client: Any, userdata: Any, flags: Any, reason_code: Any, properties: Any = None) -> None:
        self.max_packet_bytes = getattr(properties, "MaximumPacketSize", None)
        if most_in_flight := getattr(properties, "ReceiveMaximum", None):  # paho does not heed it by itself.
            client._max_inflight_messages = min(client._max_inflight_messages, most_in_flight)
        super()._on_connect(client, userdata, flags, reason_code, properties)

    def _on_disconnect(self, client: Any, userdata: Any, flags: Any, reason_code: Any, properties: Any = None) -> None:
        is_connecting = self._lock.locked() and not self._connected.done()
        if is_connecting:  # aiomqtt would wait for its timeout, and name no cause.
            self._connected.set_exception(NoConnack("it closed the connection without an answer"))
        super()._on_disconnect(client, userdata, flags, reason_code, properties)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        """Wait to write, unless the socket closes first. aiomqtt would go on with its stale descriptor."""

        def register() -> None:
            if sock.fileno() != -1:
                self._loop.add_writer(sock.fileno(), client.loop_write)

        self._loop.call_soon_threadsafe(register)

    def _on_publish(self, client: Any, userdata: Any, mid: int, reason_code: Any, properties: Any) -> None:
        if (acknowledgement := self._acknowledgements.pop(mid, None)) and not acknowledgement.done():
            acknowledgement.set_result(reason_code)
