"""One recording session's streams, with no I/O: a port for each, and a call for the one that the caller sends."""

import logging
import re
import secrets
from collections.abc import Callable
from typing import Annotated, Any, Protocol

import msgspec

from streamsv.plugin import Format, Host, InputError, Leg, Options
from streamsv.plugin.rtp import ROUND_SECONDS, Stream
from streamsv_siprec import sdp
from streamsv_siprec.metadata import Roster
from streamsv_siprec.sip import Request

log = logging.getLogger("streamsv.siprec")

MAX_HOLD_SECONDS = 3600
_METADATA = ("application/rs-metadata+xml", "application/rs-metadata")
Port = Annotated[int, msgspec.Meta(ge=1024, le=65534)]


class SiprecOptions(Options, frozen=True):
    """The settings in `[options.siprec]`."""

    advertise: str = ""
    first_port: Port = 20_000
    last_port: Port = 29_999
    agents: str = ""
    stream: Annotated[int, msgspec.Meta(ge=0, le=sdp.MAX_STREAMS)] = 0
    id_header: str = ""
    speaker_header: str = "X-Speaker"
    claim_number: bool = False

    def __post_init__(self) -> None:
        try:
            re.compile(self.agents)
        except re.error as error:
            raise ValueError(f"`agents` is not a regular expression: {error}") from None
        if self.first_port >= self.last_port:
            raise ValueError("`first_port` must be below `last_port`")


class FullError(InputError):
    """The session is good, but cannot be taken here."""


class Ports(Protocol):
    """The media ports that recordings can use."""

    def open(self, receive: Callable[[bytes, Any], None]) -> int:
        """Open a media port and return its number, or raise FullError if none is free."""

    def drain(self, port: int) -> None: ...

    def close(self, port: int) -> None: ...


class _Media(Stream):
    """It keeps to the first sender at the SBC's or the offer's host, but prefers the very address offered.

    The caller's stream is `heard`. The one beside it `tells_echo`, and nothing that goes wrong there ends the call.
    """

    def __init__(self, recording: "Recording", offer: sdp.Offer) -> None:
        super().__init__(offer.formats())
        self._recording = recording
        self.offer = offer
        self.sender: Any = None
        self.heard = self.tells_echo = False
        self.port = 0

    def take(self, data: bytes, sender: Any) -> None:
        if not (self.heard or self.tells_echo) or (sender != self.sender and not self._latch(sender)):
            return
        try:
            self.receive(data)
        except InputError as error:
            self._fail(error)

    def flush(self) -> None:
        try:
            super().flush()
        except InputError as error:
            self._fail(error)

    def feed(self, data: bytes, format: Format) -> None:
        if self.heard:
            self._recording.leg.feed(data, format)
        elif self.tells_echo and data:
            self._recording.leg.feed_agent(data, format)

    def _fail(self, error: InputError) -> None:
        if self.heard:
            self._recording.fail(error)

    def _latch(self, sender: Any) -> bool:
        exact = sender[:2] == self.offer.sender
        hosts = (self.offer.sender.host, self._recording.peer)
        if not (exact or (sender[0] in hosts and (self.sender is None or self.ssrc is None))):
            return False
        if self.sender is not None and self.ssrc is not None:  # what was heard so far was a stranger's
            self.flush()
            self.ssrc = None
            if self.heard:
                self._recording.restart()
        self.sender = sender
        return True


class Recording:
    """`on_end` runs if the session is ended from our side."""

    def __init__(self, host: Host, options: SiprecOptions, ports: Ports, peer: str, on_end: Callable[[], None]) -> None:
        self._host = host
        self._options = options
        self._ports = ports
        self.peer = peer
        self._on_end = on_end
        self._roster = Roster(options.agents)
        self._streams: dict[int, _Media] = {}
        self._media_lines: list[str] = []
        self._session = secrets.randbelow(2**31)
        self._version = 0
        self._call = self._speaker = self._caller = ""
        self._held_seconds = 0.0
        self.leg = Leg(host, on_end)

    def description(self, our_host: str) -> str:
        return sdp.description(our_host, self._session, self._version, self._media_lines)

    def update(self, request: Request) -> bool:
        """Take any SDP and metadata in a request. Returns whether it had SDP."""
        bodies = request.bodies()
        offers = sdp.parse(bodies["application/sdp"]) if "application/sdp" in bodies else None
        if not (self._call or (offers and any(offer.formats() for offer in offers))):
            raise InputError("no stream is offered as plain RTP with PCMU, PCMA or L16")
        self._catch_up()
        for kind in _METADATA:
            if kind in bodies:
                self._roster.update(bodies[kind])
        if offers is not None:
            self._negotiate(offers)
        self._follow_caller(request)
        return offers is not None

    def tend(self) -> None:
        """Do the recording's timed work. Call it every ROUND_SECONDS."""
        for stream in self._streams.values():
            if not stream.spent:
                stream.flush()
            stream.spent = 0
        offers = [s.offer for s in self._streams.values() if s.heard] or [s.offer for s in self._streams.values()]
        self._held_seconds = 0 if any(offer.sending for offer in offers) else self._held_seconds + ROUND_SECONDS
        if self.leg.line and 0 < self._held_seconds < MAX_HOLD_SECONDS:
            self.leg.feed(b"", Format())

    def restart(self) -> None:
        """Begin a new call under the same id, as whatever was decided about the voice so far no longer holds."""
        self.leg.end("new_stream")
        try:
            self._start()
        except FullError as error:
            self.fail(error)

    def fail(self, error: InputError) -> None:
        log.warning("ending the session from %s: %s", self.peer, error)
        self.leg.end("protocol_error", str(error))
        self._on_end()

    def close(self) -> None:
        self._catch_up()
        self.leg.end()
        for stream in self._streams.values():
            stream.heard = stream.tells_echo = False
            self._ports.close(stream.port)
        self._streams = {}

    def _catch_up(self) -> None:
        """Read the packets that were sent before a change, so that they are heard as they were meant."""
        for stream in self._streams.values():
            self._ports.drain(stream.port)
            stream.flush()

    def _negotiate(self, offers: list[sdp.Offer]) -> None:
        wanted = {n: offer for n, offer in enumerate(offers) if offer.formats()}
        for n in self._streams.keys() - wanted:
            self._ports.close(self._streams.pop(n).port)
        for n, offer in wanted.items():
            if not (stream := self._streams.get(n)):
                stream = _Media(self, offer)
                stream.port = self._ports.open(stream.take)
                self._streams[n] = stream
            if offer.sender != stream.offer.sender or not offer.sending:
                stream.sender = None
            stream.offer = offer
            stream.formats = offer.formats()
        ports = [self._streams[n].port if n in wanted else 0 for n in range(len(offers))]
        lines = [line for offer, port in zip(offers, ports, strict=True) for line in offer.answer(port)]
        self._media_lines, self._version = lines, self._version + (lines != self._media_lines)

    def _follow_caller(self, request: Request) -> None:
        options = self._options
        roster = self._roster
        label = roster.label()
        for n, stream in self._streams.items():
            stream.heard = stream.offer.label == label if roster.known else n + 1 == options.stream
        if sum(stream.heard for stream in self._streams.values()) != 1:
            log.warning("a session from %s is not heard: no one stream is known to be the caller's alone", self.peer)
            for stream in self._streams.values():
                stream.heard = False
        others = [stream for stream in self._streams.values() if not stream.heard]
        for stream in self._streams.values():
            stream.tells_echo = len(self._streams) == 2 and others == [stream]
        earlier = self._caller
        self._caller = roster.caller.aor if roster.caller else self._caller
        changed = earlier not in ("", self._caller)
        number = roster.caller.number if roster.caller and options.claim_number else ""
        self._speaker = request.get(options.speaker_header.lower()) or ("" if changed else self._speaker) or number
        if not self._call:
            self._call = (options.id_header and request.get(options.id_header.lower())) or request.get("call-id")
            self._start()
        elif changed:
            self.restart()
        elif self.leg.line and not earlier and number:
            self.leg.line.claim({"speaker": self._speaker})

    def _start(self) -> None:
        self.leg = Leg(self._host, self._on_end)
        try:
            self.leg.start(self._call, {"speaker": self._speaker})
        except InputError as error:
            raise FullError(str(error)) from error
