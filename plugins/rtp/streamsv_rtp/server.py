"""The one UDP port that all plain RTP comes to."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from streamsv.plugin import Address, Host
from streamsv.plugin.rtp import ROUND_SECONDS
from streamsv.plugin.sockets import Receiver
from streamsv_rtp.protocol import RtpOptions, Senders

_BUFFER_BYTES = 16_000_000  # Linux gives no more than net.core.rmem_max
_READ_SECONDS = 0.005  # a tick of a thousand calls' packets would overflow the usual buffer
_AT_A_TIME = 5000


async def _keep_reading(receiver: Receiver, senders: Senders) -> None:
    next_round = 0.0
    while True:
        receiver.read()
        if (now := time.monotonic()) >= next_round:
            next_round = now + ROUND_SECONDS
            senders.tend()
        await asyncio.sleep(_READ_SECONDS)


@asynccontextmanager
async def source(host: Host, address: Address) -> AsyncIterator[Address]:
    """Listen for RTP packets."""
    senders = Senders(host, host.options(RtpOptions))
    endpoint = host.bind(address, socket.SOCK_DGRAM)
    with suppress(OSError):
        endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
    with closing(Receiver(_AT_A_TIME)) as receiver:
        receiver.add(endpoint, senders.receive)
        reading = asyncio.create_task(_keep_reading(receiver, senders))
        try:
            yield Address.of(endpoint)
        finally:
            reading.cancel()
