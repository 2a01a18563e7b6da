"""The WebSocket server that every dialect shares: who may connect, how much they may send, and for how long."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from http import HTTPStatus

from picows import (
    WSCloseCode,
    WSFrame,
    WSListener,
    WSMsgType,
    WSTransport,
    WSUpgradeRequest,
    WSUpgradeResponse,
    WSUpgradeResponseWithListener,
)
from picows.picows import WSProtocol  # type: ignore[attr-defined]

from streamsv.errors import InputError
from streamsv.plugin.dialect import Dialect, Handshake, TokenOptions
from streamsv.plugin.interface import Address, Host
from streamsv.plugin.leg import Leg
from streamsv.plugin.sockets import GREETING_SECONDS, Acceptor

log = logging.getLogger(__name__)
_unheard = logging.Logger("picows", logging.CRITICAL + 1)  # it would log bad requests whole, secrets and all

MAX_MESSAGE = 2**20
START_SECONDS = 10
_TICK_BYTES = 65_536  # then the connection is not read for a while, and TCP holds the sender back
_RECEIVE_BYTES = 2 * _TICK_BYTES  # picows takes all that the system holds, which for a fast sender would grow and grow
_FRAME_COST = 64  # bytes that a frame counts for beyond its payload
_LINGER_SECONDS = 15  # for the last messages after a call, which may wait on the store
_TEXT = WSMsgType.TEXT
_BINARY = WSMsgType.BINARY


class _Connection(WSListener):
    _transport: WSTransport

    def __init__(self, server: "_Server", handshake: Handshake) -> None:
        self._server = server
        self._peer = handshake.peer
        self._leg = Leg(server.host, lambda: self._dialect.part(None))
        self._dialect = server.dialect(self._leg, self, handshake, server.options)
        self._deadline: float | None = time.monotonic() + START_SECONDS
        self._allowance = _TICK_BYTES
        self._paused = False
        self._closed = False
        self._fragments = bytearray()
        self._fragmented = WSMsgType.CONTINUATION

    def on_ws_connected(self, transport: WSTransport) -> None:
        self._transport = transport
        self._stream = transport.underlying_transport
        self._server.connections.add(self)

    def on_ws_frame(self, transport: WSTransport, frame: WSFrame) -> None:
        if transport.is_close_frame_sent:
            self._spoilt()
        data = frame.get_payload_as_bytes()
        kind = frame.msg_type
        self._allowance -= len(data) + _FRAME_COST
        if self._allowance < 0 or not frame.tail_size:  # a wake-up for each packet would cost more than hearing it
            self._paused = True
            self._stream.pause_reading()
        try:
            if kind == _BINARY and frame.fin:
                self._dialect.binary(data)
            elif kind == _TEXT and frame.fin:
                self._dialect.text(data)
            else:
                self._other(kind, data, frame.fin)
        except InputError as error:
            self._fail(str(error))
        except Exception:
            log.exception("the connection from %s failed", self._peer)
            self._leg.end("internal_error")
            self.close("internal error")

    def on_ws_disconnected(self, transport: WSTransport) -> None:
        self._server.connections.discard(self)
        if transport.is_close_frame_sent:
            self._spoilt()
        self._dialect.closing()
        self._leg.end()

    def pause_writing(self) -> None:
        self._leg.end("protocol_error", "the peer does not read")
        self._transport.disconnect(graceful=False)

    def send(self, text: bytes) -> None:
        if not (self._closed or self._transport.is_disconnected):
            self._transport.send(_TEXT, text)

    def close(self, error: str | None = None) -> None:
        """Go on reading until the peer closes: to close with bytes unread would lose what we sent last."""
        self._leg.end()
        if not (self._closed or self._transport.is_disconnected):
            code = WSCloseCode.POLICY_VIOLATION if error else WSCloseCode.OK
            self._transport.send_close(code, (error or "").encode("ascii", "replace")[:120])
            self._deadline = time.monotonic() + 2
        self._closed = True

    def tick(self, now: float) -> None:
        self._allowance = min(self._allowance + _TICK_BYTES, _TICK_BYTES)
        if self._paused and self._allowance >= 0 and not self._stream.is_closing():
            self._paused = False
            self._stream.resume_reading()
        if self._leg.line and not self._leg.over:
            self._deadline = None
        elif self._deadline is None:
            self._deadline = now + _LINGER_SECONDS
        elif now > self._deadline and self._closed:
            self._transport.disconnect(graceful=False)
        elif now > self._deadline:
            self._fail(f"no call was started in {START_SECONDS} s")
            self.close()

    def _spoilt(self) -> None:
        """End the call if it is still open. Then picows sent the close, and may go on to deliver what follows."""
        self._leg.end("protocol_error", f"a WebSocket frame was malformed, or over {MAX_MESSAGE} bytes")

    def _other(self, kind: WSMsgType, data: bytes, last: bool) -> None:
        if kind == WSMsgType.CLOSE:
            self._dialect.closing()
            self.close()
            self._transport.disconnect()
        elif kind == WSMsgType.PING:
            self._transport.send_pong(data)
        elif kind != WSMsgType.PONG:
            self._fragmented = self._fragmented if kind == WSMsgType.CONTINUATION else kind
            if len(self._fragments) + len(data) > MAX_MESSAGE:
                raise InputError(f"a message is over {MAX_MESSAGE} bytes")
            self._fragments += data
            if last:
                message = bytes(self._fragments)
                self._fragments = bytearray()
                (self._dialect.text if self._fragmented == _TEXT else self._dialect.binary)(message)

    def _fail(self, error: str) -> None:
        if not self._leg.over:
            log.warning("closing the connection from %s: %s", self._peer, error)
            self._leg.end("protocol_error", error)
            self._dialect.part(error)


class _Server:
    def __init__(self, host: Host, dialect: type[Dialect]) -> None:
        self.host = host
        self.dialect = dialect
        self.options: TokenOptions = host.options(dialect.Options)
        self.connections: set[_Connection] = set()

    def protocol(self, peer: Address) -> asyncio.BaseProtocol:
        """Make picows's protocol for one connection. Its own server would take connections without limit."""
        return WSProtocol(
            host_port=None,
            ws_path=None,
            is_client_side=False,
            ws_listener_factory=lambda request: self._upgrade(peer, request),
            logger=_unheard,
            disconnect_on_exception=True,
            websocket_handshake_timeout=GREETING_SECONDS,
            enable_auto_ping=False,
            auto_ping_idle_timeout=0,
            auto_ping_reply_timeout=0,
            auto_ping_strategy=1,
            enable_auto_pong=False,
            max_frame_size=MAX_MESSAGE,
            extra_headers=None,
            read_buffer_init_size=4096,
        )

    def tick(self) -> None:
        now = time.monotonic()
        for connection in list(self.connections):
            connection.tick(now)

    def _upgrade(self, peer: Address, request: WSUpgradeRequest) -> WSUpgradeResponseWithListener:
        headers = {name.lower(): value for name, value in request.headers.items()}
        handshake = Handshake(peer, request.path.decode(errors="replace"), headers)
        if refusal := self.options.refusal(handshake):
            log.warning("refused %s: %s", peer, refusal)
            return WSUpgradeResponseWithListener(
                WSUpgradeResponse.create_error_response(HTTPStatus.FORBIDDEN, refusal.encode()), None
            )
        offered = headers.get("sec-websocket-protocol", "").partition(",")[0].strip()
        echo = {"Sec-WebSocket-Protocol": offered} if offered and offered.isprintable() else {}
        return WSUpgradeResponseWithListener(WSUpgradeResponse.create_101_response(echo), _Connection(self, handshake))


@dataclass(frozen=True)
class WebSocketSource:
    """The source for a dialect. It answers on any path, and agrees to the first subprotocol offered."""

    dialect: type[Dialect]

    def guarded(self, host: Host) -> bool:
        return host.options(self.dialect.Options).guarded

    @asynccontextmanager
    async def __call__(self, host: Host, address: Address) -> AsyncIterator[Address]:
        server = _Server(host, self.dialect)
        listener = host.bind(address)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BYTES)
        host.every_tick(server.tick)
        with closing(Acceptor(host, listener, server.protocol, host.tls)):
            yield Address.of(listener)
