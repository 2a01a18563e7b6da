"""The AudioSocket listener. It reads each socket once a tick, not once a packet."""

import logging
import selectors
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from streamsv.plugin import Address, Host, InputError, Line, Options
from streamsv.plugin.sockets import GREETING_SECONDS, accepted
from streamsv_audiosocket.protocol import HANGUP_FRAME, SILENT_FRAME, Audio, Parser, Start

log = logging.getLogger("streamsv.audiosocket")

_READ_SIZE = 32768  # for each tick: TCP holds back a sender that is faster still
_LINGER_SECONDS = 2
_KEEP_ALIVE_SECONDS = 0.5  # AudioSocket() drops a call after 2 s with no frame in either direction
_SUSPECT_HALF_FRAMES = 50


class _Connection:
    def __init__(self, host: Host, peer: socket.socket, name: Address, now: float) -> None:
        self._host = host
        self.socket = peer
        self._name = name
        self._parser = Parser()
        self._line: Line | None = None
        self._closing = self._warned = False
        self._since = now  # of connecting, then of the last frame either way, then of closing

    def read(self, now: float) -> bool:
        """Take what has come. False once the peer has gone."""
        try:
            data = self.socket.recv(_READ_SIZE)
        except BlockingIOError:
            return True
        except OSError:
            data = b""
        if not self._closing:
            try:
                self._handle(data, now)
            except InputError as error:
                log.warning("closing the connection from %s: %s", self._name, error)
                self._end("protocol_error", str(error))
        return bool(data)

    def tend(self, now: float) -> bool:
        """Do what is due after a time without data. False once the connection should be dropped."""
        waited = now - self._since
        if self._closing:
            return waited < _LINGER_SECONDS
        if not self._line and waited > GREETING_SECONDS:
            log.warning("closing the connection from %s: no UUID frame came in %d s", self._name, GREETING_SECONDS)
            self.hang_up()
        elif self._line and waited > _KEEP_ALIVE_SECONDS:
            self._since = now
            with suppress(OSError):
                self.socket.send(SILENT_FRAME)
        return True

    def hang_up(self) -> None:
        """Say so and go on reading: closing with bytes unread would reset the connection, an error to Asterisk."""
        self._closing = True
        self._since = time.monotonic()
        with suppress(OSError):
            self.socket.send(HANGUP_FRAME)
            self.socket.shutdown(socket.SHUT_WR)

    def _handle(self, data: bytes, now: float) -> None:
        if not data:
            self._parser.finish()
            return self._end("hangup")
        for message in self._parser.receive(data):
            if isinstance(message, Start):
                self._line = self._host.open(message.call_id, self.hang_up)
            elif isinstance(message, Audio) and self._line:
                self._line.feed(message.data, message.format)
                self._since = now
            else:
                return self._end("hangup")
        if self._parser.half_frames >= _SUSPECT_HALF_FRAMES and not self._warned:
            self._warned = True
            log.warning("%s sends 160-byte frames, the size of G.711: does the dial string say c(slin)?", self._name)
        return None

    def _end(self, reason: str, detail: str | None = None) -> None:
        if self._line:
            self._line.close(reason, detail)
        self.hang_up()


class _Server:
    def __init__(self, host: Host, address: Address) -> None:
        self._host = host
        host.options(Options)
        self.listener = host.bind(address)
        self._selector = selectors.DefaultSelector()
        self._connections: set[_Connection] = set()
        self._next_round = 0.0

    def tick(self) -> None:
        now = time.monotonic()
        self._accept(now)
        gone = {key.data for key, _ in self._selector.select(0) if not key.data.read(now)}
        if now >= self._next_round:
            self._next_round = now + _KEEP_ALIVE_SECONDS
            gone.update(connection for connection in self._connections if not connection.tend(now))
        for connection in gone:
            self._drop(connection)

    def close(self) -> None:
        self.listener.close()
        for connection in list(self._connections):
            connection.read(time.monotonic())
            self._drop(connection)
        self._selector.close()

    def _accept(self, now: float) -> None:
        for peer, name in accepted(self._host, self.listener, len(self._connections)):
            self._connections.add(connection := _Connection(self._host, peer, name, now))
            self._selector.register(peer, selectors.EVENT_READ, connection)

    def _drop(self, connection: _Connection) -> None:
        self._connections.remove(connection)
        self._selector.unregister(connection.socket)
        connection.socket.close()


@asynccontextmanager
async def source(host: Host, address: Address) -> AsyncIterator[Address]:
    """Listen for AudioSocket connections."""
    server = _Server(host, address)
    host.every_tick(server.tick)
    try:
        yield Address.of(server.listener)
    finally:
        server.close()
