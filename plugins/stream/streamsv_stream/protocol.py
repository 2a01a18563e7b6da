"""Our own messages, with no I/O: `start`, `claim` and `stop` as JSON text, and audio as binary."""

import uuid
from typing import Any

import msgspec

from streamsv.plugin import Format, InputError
from streamsv.plugin.dialect import Dialect, TokenOptions, converted, decoded


class StreamOptions(TokenOptions, frozen=True):
    """The settings in `[options.stream]`."""

    events: bool = False
    """Send the call's events back. The peer may be the caller's own browser, so they are withheld by default."""


class _Start(msgspec.Struct):
    encoding: Any = "s16le"
    rate: int = 8000
    channels: int = 1


class PlainStream(Dialect):
    """One call over streamsv's own WebSocket protocol."""

    Options = StreamOptions
    options: StreamOptions
    _format = Format()

    def text(self, data: bytes) -> None:
        message = decoded(data, dict[str, Any])
        match message.get("event", "start"):
            case "start":
                self._start(message)
            case "claim" if self.leg.line:
                self.leg.line.claim(message)
            case "stop":
                self.leg.end()
                self.part(None)
            case _:
                raise InputError("a message's event must be start, and after that claim or stop")

    def binary(self, data: bytes) -> None:
        if not self.leg.line:
            self._start({})
        self.leg.feed(data, self._format)

    def part(self, error: str | None) -> None:
        if error or not (self.options.events and self.leg.line):  # or else the `end` event closes
            self.socket.close(error)

    def _start(self, sent: dict[str, Any]) -> None:
        metadata = self.handshake.query | sent
        start = converted(metadata, _Start, strict=False)
        if start.channels != 1:
            raise InputError("the audio must be one channel, the caller's")
        self._format = Format(str(start.encoding)[:20], start.rate)  # type: ignore[arg-type]
        call = self.leg.start(str(uuid.uuid4()), metadata, self._relay if self.options.events else None)
        self.socket.send(msgspec.json.encode({"event": "started", "call": call}))

    def _relay(self, kind: str, event: bytes) -> None:
        self.socket.send(msgspec.json.encode({"event": kind} | msgspec.json.decode(event)))
        if kind == "end":
            self.socket.close()
