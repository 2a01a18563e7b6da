"""The recording server's sockets: SIP over UDP and TCP on one port, and a UDP port for each stream."""

import asyncio
import itertools
import logging
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from functools import lru_cache, partial
from typing import Any

from streamsv.plugin import Address, Host, InputError
from streamsv.plugin.rtp import ROUND_SECONDS
from streamsv.plugin.sockets import Acceptor, Receiver
from streamsv_siprec.recorder import Link, Recorder
from streamsv_siprec.recording import FullError, SiprecOptions
from streamsv_siprec.sip import Framer

log = logging.getLogger("streamsv.siprec")

_PACKETS_A_TICK = 2000  # on one stream's port
_REQUESTS_A_TICK = 200  # over UDP
_PAUSE_SECONDS = 0.01  # after each read of a TCP connection
_IDLE_SECONDS = 3600
_BUFFER_BYTES = 1_000_000


class _Ports:
    """Even ports in rotation, so that one lies unused for as long as it can."""

    def __init__(self, like: socket.socket, options: SiprecOptions) -> None:
        self._family = like.family
        self._host = Address.of(like).host
        self._range = range(options.first_port + options.first_port % 2, options.last_port + 1, 2)
        self._rotation = itertools.cycle(self._range)
        self._open: dict[int, socket.socket] = {}
        self.receiver = Receiver(_PACKETS_A_TICK)

    def open(self, receive: Callable[[bytes, Any], None]) -> int:
        with suppress(OSError), ExitStack() as unless_bound:
            endpoint = unless_bound.enter_context(socket.socket(self._family, socket.SOCK_DGRAM))
            endpoint.setblocking(False)
            endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
            for port in itertools.islice(self._rotation, len(self._range)):
                with suppress(OSError):
                    endpoint.bind((self._host, port))
                    self.receiver.add(endpoint, receive)
                    self._open[port] = endpoint
                    unless_bound.pop_all()
                    return port
        raise FullError("no port is free for its audio")

    def drain(self, port: int) -> None:
        self.receiver.drain(self._open[port])

    def close(self, port: int) -> None:
        self.receiver.remove(self._open.pop(port))


class _Connection(asyncio.Protocol):
    """A dialog outlives its connection: an SBC may close one between requests."""

    _transport: asyncio.Transport

    def __init__(self, recorder: Recorder, peer: Address) -> None:
        self._recorder = recorder
        self._peer = peer
        self._framer = Framer()
        self._loop = asyncio.get_running_loop()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._link = Link(self._peer.host, Address(*transport.get_extra_info("sockname")[:2]), "tcp", self._send)
        self._idle = self._loop.call_later(_IDLE_SECONDS, transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle.cancel()

    def data_received(self, data: bytes) -> None:
        self._idle.cancel()
        self._idle = self._loop.call_later(_IDLE_SECONDS, self._transport.abort)
        self._transport.pause_reading()
        self._loop.call_later(_PAUSE_SECONDS * (1 + len(data) // 8192), self._resume)
        try:
            for message in self._framer.receive(data):
                self._recorder.receive(message, self._link)
        except InputError as error:
            log.warning("closing the connection from %s: %s", self._peer, error)
            self._transport.close()

    def pause_writing(self) -> None:
        self._transport.abort()

    def _resume(self) -> None:
        if not self._transport.is_closing():
            self._transport.resume_reading()

    def _send(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)


@lru_cache(maxsize=256)
def _facing(family: socket.AddressFamily, bound: str, peer: str) -> str:
    """Return our address as a peer reaches it. Connecting a UDP socket sends nothing."""
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.bind((bound, 0))
        probe.connect((peer, 9))
        return Address.of(probe).host


def _datagram(host: Host, recorder: Recorder, endpoint: socket.socket, data: bytes, sender: Any) -> None:
    def send(response: bytes) -> None:
        with suppress(OSError):
            endpoint.sendto(response, sender)

    if not host.admits(sender[0]):
        return log.warning("refused %s: it is not on the allow-list", sender[0])
    try:
        bound = Address.of(endpoint)
        local = Address(_facing(endpoint.family, bound.host, sender[0]), bound.port)
        return recorder.receive(data, Link(sender[0], local, "udp", send))
    except (InputError, OSError) as error:
        return log.warning("dropped a datagram from %s: %s", sender[0], error)


@asynccontextmanager
async def source(host: Host, address: Address) -> AsyncIterator[Address]:
    """Listen for SIP over UDP and TCP."""
    options = host.options(SiprecOptions)
    listener = host.bind(address)
    ports = _Ports(listener, options)
    next_round = 0.0
    recorder = Recorder(host, options, ports)
    signalling = Receiver(_REQUESTS_A_TICK)

    def tick() -> None:
        nonlocal next_round
        ports.receiver.read()
        signalling.read()
        if (now := time.monotonic()) >= next_round:
            next_round = now + ROUND_SECONDS
            recorder.tend()

    acceptor = Acceptor(host, listener, partial(_Connection, recorder))
    with closing(acceptor), closing(signalling), closing(ports.receiver):
        endpoint = host.bind(Address.of(listener), socket.SOCK_DGRAM)
        endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * _BUFFER_BYTES)
        signalling.add(endpoint, partial(_datagram, host, recorder, endpoint))
        host.every_tick(tick)
        yield Address.of(listener)
