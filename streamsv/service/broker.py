"""The embedded MQTT broker, for trying streamsv out. It only ever listens on loopback."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from amqtt.broker import Broker
from amqtt.errors import BrokerError

from streamsv.errors import InputError
from streamsv.validation import Address

log = logging.getLogger(__name__)


@asynccontextmanager
async def embedded_broker(port: int) -> AsyncIterator[Address]:
    address = Address("127.0.0.1", port)
    for chatty in ("amqtt", "transitions"):  # they log payloads, and tracebacks for every peer that leaves
        logging.getLogger(chatty).setLevel(logging.CRITICAL + 1)
    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": str(address), "max_connections": 256}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
            "session_expiry_interval": 60,
        }
    )
    try:
        await broker.start()
    except BrokerError as error:
        raise InputError(
            f"the embedded broker cannot listen on {address}: {error.__cause__ or error}. "
            f"To use a broker that is already there, pass --mqtt mqtt://{address}"
        ) from error
    log.info("the embedded broker is listening on mqtt://%s", address)
    try:
        yield address
    finally:
        await broker.shutdown()
