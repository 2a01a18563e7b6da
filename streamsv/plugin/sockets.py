"""Taking TCP connections within the operator's limits, and reading UDP sockets in batches."""

import asyncio
import logging
import selectors
import socket
import ssl
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from streamsv.plugin.interface import Address

log = logging.getLogger(__name__)

SPARE_CONNECTIONS = 256
"""Beyond the calls: those yet to name themselves, and those being closed."""
GREETING_SECONDS = 5

_DATAGRAM = 65_536
_TLS_HANDSHAKE = b"\x16"


class Door(Protocol):
    """The part of a `Host` that says who may connect."""

    @property
    def max_calls(self) -> int: ...

    def admits(self, peer_ip: str) -> bool: ...


def accepted(host: Door, listener: socket.socket, n_open: int) -> Iterator[tuple[socket.socket, Address]]:
    """Give the waiting connections that the allow-list admits and there is room for, non-blocking, and close others."""
    for _ in range(host.max_calls + SPARE_CONNECTIONS):
        try:
            peer, name = listener.accept()
        except BlockingIOError:
            return
        except OSError as error:
            log.warning("cannot take a connection: %s", error.strerror)
            return
        if not host.admits(name[0]):
            log.warning("refused %s: it is not on the allow-list", name[0])
            peer.close()
        elif n_open >= host.max_calls + SPARE_CONNECTIONS:
            log.warning("refused %s: there are too many connections", name[0])
            peer.close()
        else:
            n_open += 1
            peer.setblocking(False)
            yield peer, Address(*name[:2])


async def _first_byte(peer: socket.socket) -> bytes:
    """Wait for a peer's first byte, and leave it to be read."""
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(peer.fileno(), readable.set)
    try:
        await asyncio.wait_for(readable.wait(), GREETING_SECONDS)
    finally:
        loop.remove_reader(peer.fileno())
    return peer.recv(1, socket.MSG_PEEK)


class Acceptor:
    """Gives each accepted connection to an asyncio protocol. Unlike asyncio's server, it counts before any TLS.

    With `plain_too`, a peer that does not begin a TLS handshake is taken without one.
    """

    def __init__(
        self,
        host: Door,
        listener: socket.socket,
        protocol: Callable[[Address], asyncio.BaseProtocol],
        tls: ssl.SSLContext | None = None,
        plain_too: bool = False,
    ) -> None:
        self._host = host
        self._listener = listener
        self._protocol = protocol
        self._plain_too = plain_too
        self._tls: dict[str, Any] = {"ssl": tls, "ssl_handshake_timeout": GREETING_SECONDS} if tls else {}
        self._greeting: set[asyncio.Task[None]] = set()
        self._transports: list[asyncio.Transport] = []
        asyncio.get_running_loop().add_reader(listener, self._accept)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
        for task in self._greeting:
            task.cancel()
        for transport in self._transports:
            transport.close()

    def _accept(self) -> None:
        if len(self._transports) + len(self._greeting) >= self._host.max_calls:
            self._transports = [transport for transport in self._transports if not transport.is_closing()]
        for peer, name in accepted(self._host, self._listener, len(self._transports) + len(self._greeting)):
            self._greeting.add(task := asyncio.create_task(self._greet(peer, name)))
            task.add_done_callback(self._greeting.discard)

    async def _greet(self, peer: socket.socket, name: Address) -> None:
        loop = asyncio.get_running_loop()
        try:
            is_plain = self._tls and self._plain_too and await _first_byte(peer) != _TLS_HANDSHAKE
            tls = {} if is_plain else self._tls
            transport, _ = await loop.connect_accepted_socket(lambda: self._protocol(name), peer, **tls)
        except OSError as error:
            log.warning("no connection with %s: %s", name, error)
            peer.close()
        else:
            self._transports.append(transport)


class Receiver:
    """UDP sockets, each with a callback that takes a datagram and its sender."""

    def __init__(self, most: int) -> None:
        """`most` datagrams are read from a socket at a time, so that a flood cannot hold the event loop."""
        self._selector = selectors.DefaultSelector()
        self._turns = range(most)

    def add(self, endpoint: socket.socket, callback: Callable[[bytes, Any], None]) -> None:
        self._selector.register(endpoint, selectors.EVENT_READ, (endpoint.recvfrom, callback))

    def read(self) -> None:
        if self._selector.get_map():
            for key, _ in self._selector.select(0):
                self._drain(*key.data)

    def drain(self, endpoint: socket.socket) -> None:
        self._drain(*self._selector.get_key(endpoint).data)

    def remove(self, endpoint: socket.socket) -> None:
        self._selector.unregister(endpoint)
        endpoint.close()

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            assert isinstance(key.fileobj, socket.socket)
            self.remove(key.fileobj)
        self._selector.close()

    def _drain(self, receive: Callable[[int], tuple[bytes, Any]], callback: Callable[[bytes, Any], None]) -> None:
        for _ in self._turns:
            try:
                data, sender = receive(_DATAGRAM)
            except OSError:
                return
            callback(data, sender)
