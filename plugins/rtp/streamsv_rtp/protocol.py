"""Calls out of RTP that has no signalling, with no I/O: each sender's address is a call, and a new SSRC the next."""

import logging
from typing import Annotated, Any

import msgspec

from streamsv.plugin import Address, Format, Host, InputError, Leg, Options
from streamsv.plugin.rtp import ROUND_SECONDS, STATIC_FORMATS, Packet, Stream, format_named
from streamsv.plugin.sockets import SPARE_CONNECTIONS

log = logging.getLogger("streamsv.rtp")

_USUAL = {  # 10, 11 and 118 as Asterisk uses them, 96 and 97 as ffmpeg does
    **STATIC_FORMATS,
    **dict.fromkeys([10, 11, 96, 97], Format("s16be")),
    118: Format("s16be", 16_000),
}
_L16 = 11
_LONGEST_NARROW = 960  # bytes, 60 ms at 8 kHz; longer packets of type 11 are at 44.1 kHz, as RFC 3551 has it


class RtpOptions(Options, frozen=True):
    """The settings in `[options.rtp]`."""

    payloads: str = ""
    """Such as `96=L16/16000, 98=PCMA/8000`."""
    quiet_seconds: Annotated[float, msgspec.Meta(ge=1)] = 10

    def formats(self) -> dict[int, Format]:
        formats = {}
        for pair in self.payloads.replace(",", " ").split():
            kind, _, name = pair.partition("=")
            if not (kind.isdecimal() and (format := format_named(name))):
                raise InputError(f"rtp's `payloads` must be like 96=L16/16000, with PCMU, PCMA or L16, not {pair!r}")
            formats[int(kind)] = format
        return formats


class _Sender(Stream):
    """Once the service has ended or refused its call, the rest of that stream is dropped."""

    def __init__(self, host: Host, name: Address, chosen: dict[int, Format]) -> None:
        super().__init__(_USUAL | chosen)
        self._host = host
        self.name = name
        self._chosen = chosen
        self.leg: Leg | None = None
        self.quiet = 0.0

    def begin(self, first: Packet) -> None:
        wide = first.kind == _L16 and len(first.payload) > _LONGEST_NARROW
        self.formats = {**_USUAL, **({_L16: Format("s16be", 44_100)} if wide else {}), **self._chosen}
        if self.leg:
            self.leg.end("new_stream")
        self.leg = Leg(self._host, lambda: None)
        self.leg.start(str(self.name), {})

    def feed(self, data: bytes, format: Format) -> None:
        if self.leg:
            self.leg.feed(data, format)

    def goodbye(self) -> None:
        if self.leg:
            self.leg.end()

    def fail(self, error: InputError) -> None:
        log.warning("dropping the stream from %s: %s", self.name, error)
        if self.leg:
            self.leg.end("protocol_error", str(error))


class Senders:
    """Every peer that sends RTP to the one socket. Each is a call."""

    def __init__(self, host: Host, options: RtpOptions) -> None:
        self._host = host
        self._formats = options.formats()
        self._quiet_seconds = options.quiet_seconds
        self._senders: dict[Any, _Sender] = {}
        self._strangers: set[str] = set()  # of this round, so that a flood is cheap to drop

    def receive(self, data: bytes, address: Any) -> None:
        if sender := self._senders.get(address) or self._meet(address):
            try:
                sender.receive(data)
            except InputError as error:
                sender.fail(error)

    def tend(self) -> None:
        """Flush the senders that have fallen quiet, and end their calls in time. Call it every ROUND_SECONDS."""
        self._strangers.clear()
        for address, sender in list(self._senders.items()):
            sender.quiet = 0 if sender.spent else sender.quiet + ROUND_SECONDS
            sender.spent = 0
            if not sender.quiet:
                continue
            try:
                sender.flush()
            except InputError as error:
                sender.fail(error)
            if sender.quiet >= self._quiet_seconds or not sender.leg:
                sender.goodbye()
                del self._senders[address]
            elif sender.leg.line:
                sender.leg.line.doubt()

    def _meet(self, address: Any) -> _Sender | None:
        if address[0] in self._strangers:
            return None
        if not self._host.admits(address[0]):
            self._strangers.add(address[0])
            log.warning("refused %s: it is not on the allow-list", address[0])
        elif len(self._senders) >= 2 * self._host.max_calls + SPARE_CONNECTIONS:
            log.warning("refused %s: there are too many senders", address[0])
        else:
            return self._senders.setdefault(address, _Sender(self._host, Address(*address[:2]), self._formats))
        return None
