"""Media Streams and its look-alikes, with no I/O. The first message tells which dialect it is."""

import re
from typing import Any, Literal

import msgspec

from streamsv.plugin import Format, InputError
from streamsv.plugin.dialect import BAD_JSON, Dialect, Handshake, TokenOptions, bad_message, decoded
from streamsv.plugin.rtp import Reorder
from streamsv_twilio.signature import is_signed

_INBOUND = ("inbound", "inbound_track")
_G711: dict[str, Any] = {"mulaw": "ulaw", "pcmu": "ulaw", "alaw": "alaw", "pcma": "alaw"}


class TwilioOptions(TokenOptions, frozen=True):
    """The settings in `[options.twilio]`."""

    auth_token: str = ""
    public_url: str = ""
    l16: Literal["s16le", "s16be"] | None = None
    """The byte order of linear audio, which the platforms do not state."""

    def __post_init__(self) -> None:
        if (self.auth_token or self.public_url) and not (
            self.auth_token and re.fullmatch(r"wss?://[\w.-]+(:[1-9][0-9]{0,4})?(/.*)?", self.public_url)
        ):
            raise ValueError("Twilio's signature needs both `auth_token` and a `public_url` like wss://HOST/PATH")

    @property
    def guarded(self) -> bool:
        return bool(self.token or self.auth_token)

    def refusal(self, handshake: Handshake) -> str | None:
        signature = handshake.headers.get("x-twilio-signature", "")
        if self.auth_token and not is_signed(signature, self.auth_token, self.public_url):
            return "X-Twilio-Signature is missing, or is not that of `public_url`"
        return super().refusal(handshake)


class _Media(msgspec.Struct, gc=False):
    payload: bytes
    track: str = "inbound"
    chunk: int | None = None


class _Message(msgspec.Struct, gc=False):
    event: str
    media: _Media | None = None


class _MediaFormat(msgspec.Struct):
    encoding: str = "audio/x-mulaw"
    sampleRate: int | None = None
    sample_rate: int | None = None
    channels: int = 1


class _Start(msgspec.Struct):
    callSid: str = ""  # Twilio and SignalWire
    customParameters: dict[str, Any] | None = None
    call_control_id: str = ""  # Telnyx
    custom_parameters: dict[str, Any] | list[dict[str, Any]] | None = None
    media_format: _MediaFormat | None = None
    callId: str = ""  # Plivo
    mediaFormat: _MediaFormat | None = None
    tracks: list[str] | None = None


class _Starting(msgspec.Struct):
    start: _Start
    extra_headers: str | None = None

    def metadata(self) -> dict[str, Any]:
        """Return the call's metadata. Plivo sends its headers as `a=1;b=2`, or as `{X-PH-a: 1, X-PH-b: 2}`."""
        pairs = (
            re.split("[=:]", pair, maxsplit=1) for pair in re.split("[,;]", (self.extra_headers or "").strip("{}"))
        )
        headers = {pair[0].strip().removeprefix("X-PH-"): pair[1].strip() for pair in pairs if len(pair) == 2}
        custom = self.start.customParameters or self.start.custom_parameters or {}
        return headers | (custom if isinstance(custom, dict) else {str(p.get("name")): p.get("value") for p in custom})


_decode = msgspec.json.Decoder(_Message, strict=False).decode


def _format(name: str, rate: int | None, linear: Any) -> Format:
    """Read a format from a name such as `audio/x-mulaw`, `PCMA`, `audio/l16;rate=16000` or `L16@16000h`."""
    if not (found := re.fullmatch(r"(?:audio/)?(?:x-)?(mulaw|pcmu|alaw|pcma|l16)(?:\D+([0-9]{4,6})h?)?", name.lower())):
        raise InputError(f"the encoding {name[:40]!r} is not supported; ask for PCMU, PCMA or L16")
    return Format(_G711.get(found[1], linear), rate or int(found[2] or 8000))


class MediaStream(Dialect):
    """The inbound track is the caller, and an outbound one tells echo. Other events, `dtmf` among them, are dropped."""

    Options = TwilioOptions
    options: TwilioOptions
    _format = Format("ulaw")
    _order: Reorder[bytes] | None = None
    _bare = False

    def text(self, data: bytes) -> None:
        try:
            message = _decode(data)
        except BAD_JSON as error:
            raise bad_message(error) from None
        if (media := message.media) and message.event == "media":
            if media.track not in _INBOUND:
                self.leg.feed_agent(media.payload, self._format)
            elif self._order and media.chunk is not None:
                self._order.push(media.chunk, media.payload)
            else:
                self.leg.feed(media.payload, self._format)
        elif message.event == "start":
            self._start(data)
        elif message.event == "websocket:connected":
            self._start_vonage(decoded(data, dict[str, Any]))
        elif message.event == "stop":
            self.closing()
            self.leg.end()
            self.part(None)

    def binary(self, data: bytes) -> None:
        if not self._bare:
            super().binary(data)
        self.leg.feed(data, self._format)

    def closing(self) -> None:
        if self._order and self.leg.line:
            self._order.flush()

    def _start(self, data: bytes) -> None:
        message = decoded(data, _Starting)
        start = message.start
        self.leg.start(start.callSid or start.call_control_id or start.callId, message.metadata())
        stated = start.mediaFormat or start.media_format or _MediaFormat()
        linear = self.options.l16 or ("s16be" if start.call_control_id else "s16le")
        self._format = _format(stated.encoding, stated.sampleRate or stated.sample_rate, linear)
        if stated.channels != 1 or (start.tracks and not any(track in _INBOUND for track in start.tracks)):
            raise InputError("the stream must have the inbound track, as one channel")
        if start.call_control_id:  # Telnyx does not promise order
            self._order = Reorder(lambda payload: self.leg.feed(payload, self._format))

    def _start_vonage(self, message: dict[str, Any]) -> None:
        self.leg.start(str(self.handshake.peer), self.handshake.query | message)
        self._format = _format(str(message.get("content-type")), None, "s16le")
        self._bare = True
