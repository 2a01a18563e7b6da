"""AudioHook's version 2, with no I/O. Genesys opens and closes the session, and every message is numbered."""

import base64
import time
from typing import Any

import msgspec

from streamsv.plugin import Format, InputError
from streamsv.plugin.dialect import Dialect, Handshake, TokenOptions, converted, decoded
from streamsv.plugin.leg import Stereo
from streamsv_genesys import signature

_PROBE = "00000000-0000-0000-0000-000000000000"
_CALLER = "external"
_ENCODINGS: dict[str, Any] = {"PCMU": "ulaw", "L16": "s16le"}


class GenesysOptions(TokenOptions, frozen=True):
    """`token` is the integration's API key."""

    secret: str = ""
    claim_number: bool = False

    def __post_init__(self) -> None:
        try:
            base64.b64decode(self.secret, validate=True)
        except ValueError:
            raise ValueError("`secret` must be the integration's client secret, in base64") from None

    @property
    def guarded(self) -> bool:
        return bool(self.token or self.secret)

    def refusal(self, handshake: Handshake) -> str | None:
        fault = self.secret and signature.fault(handshake, base64.b64decode(self.secret), time.time())
        return fault or super().refusal(handshake)


class _Message(msgspec.Struct):
    version: str
    id: str
    type: str
    seq: int
    parameters: dict[str, Any] = {}


class _Offer(msgspec.Struct):
    type: str = ""
    format: str = ""
    channels: list[str] = []
    rate: int = 8000


class _Participant(msgspec.Struct):
    ani: str = ""


class _Open(msgspec.Struct, rename="camel"):
    conversation_id: str
    media: list[_Offer]
    organization_id: str = ""
    participant: _Participant = msgspec.field(default_factory=_Participant)
    input_variables: dict[str, Any] = {}


class AudioHook(Dialect):
    """One session of Genesys's AudioHook protocol."""

    Options = GenesysOptions
    options: GenesysOptions
    _session = ""
    _seq = _client_seq = 0
    _opened = False
    _format = Format("ulaw")
    _stereo: Stereo | None = None

    def text(self, data: bytes) -> None:
        message = decoded(data, _Message)
        self._session = self._session or self.handshake.headers.get("audiohook-session-id") or message.id[:64]
        if (message.version, message.id.lower(), message.seq) != ("2", self._session.lower(), self._client_seq + 1):
            raise InputError("a message has the wrong version, session id or sequence number")
        self._client_seq = message.seq
        match message.type:
            case "open":
                self._open(message.parameters)
            case "ping":
                self._send("pong")
                self.binary(b"")  # on hold, pings are all that comes
            case "close":
                self.leg.end()
                self._send("closed")

    def binary(self, data: bytes) -> None:
        if self.leg.line or (data and not self._opened):
            (self._stereo or self.leg).feed(data, self._format)

    def part(self, error: str | None) -> None:
        if self._session:
            self._send("disconnect", {"reason": "error", "info": error} if error else {"reason": "completed"})
        else:
            self.socket.close(error)

    def _open(self, parameters: dict[str, Any]) -> None:
        opening = converted(parameters, _Open)
        organization = self.handshake.headers.get("audiohook-organization-id", opening.organization_id)
        if self._opened or organization.lower() != opening.organization_id.lower():
            raise InputError("`open` came twice, or names another organization than the request did")
        usable = [
            (len(offer.channels), n)
            for n, offer in enumerate(opening.media)
            if offer.type == "audio" and offer.format in _ENCODINGS and _CALLER in offer.channels[:2]
        ]
        n_channels, chosen = min(usable, key=lambda found: (found[0] != 2, found), default=(0, 0))  # Two tell echo.
        if opening.conversation_id != _PROBE:
            number = {"speaker": opening.participant.ani.removeprefix("tel:")} if self.options.claim_number else {}
            self.leg.start(opening.conversation_id, number | opening.input_variables)
            if n_channels not in (1, 2):
                raise InputError("no offer has the external channel as PCMU or L16")
            offer = opening.media[chosen]
            self._format = Format(_ENCODINGS[offer.format], offer.rate)
            self._stereo = Stereo(self.leg, offer.channels.index(_CALLER)) if n_channels == 2 else None
        self._opened = True
        self._send("opened", {"media": [parameters["media"][chosen]] if usable else []})

    def _send(self, kind: str, parameters: dict[str, Any] | None = None) -> None:
        self._seq += 1
        envelope = {"version": "2", "id": self._session, "type": kind, "seq": self._seq, "clientseq": self._client_seq}
        self.socket.send(msgspec.json.encode(envelope | {"parameters": parameters or {}}))
