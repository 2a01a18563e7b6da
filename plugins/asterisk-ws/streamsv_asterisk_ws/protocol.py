"""chan_websocket's messages, with no I/O: MEDIA_START as text, plain or JSON, then bare audio."""

from typing import Any

import msgspec

from streamsv.plugin import Format, InputError
from streamsv.plugin.dialect import Dialect, decoded

_FORMATS = {
    "ulaw": Format("ulaw"),
    "alaw": Format("alaw"),
    "slin": Format(),
    "slin44": Format("s16le", 44_100),
    **{f"slin{khz}": Format("s16le", 1000 * khz) for khz in (12, 16, 24, 32, 48, 96, 192)},
}
_VARIABLES = "STREAMSV_"


class _Event(msgspec.Struct):
    event: str = ""
    channel_id: str = ""
    format: str = ""
    channel_variables: dict[str, Any] = {}


def _event(data: bytes) -> _Event:
    if data.lstrip().startswith(b"{"):
        return decoded(data, _Event)
    name, *pairs = data.decode(errors="replace").split(" ")
    fields = {key: value for key, _, value in (pair.partition(":") for pair in pairs)}
    return _Event(name, fields.get("channel_id", ""), fields.get("format", "").strip())


class ChanWebsocket(Dialect):
    """Every other event, DTMF_END among them, is dropped."""

    _format = Format()

    def text(self, data: bytes) -> None:
        if (event := _event(data)).event != "MEDIA_START":
            return
        variables = event.channel_variables.items()
        ours = {name.removeprefix(_VARIABLES): value for name, value in variables if name.startswith(_VARIABLES)}
        self.leg.start(event.channel_id, ours | self.handshake.query)
        if event.format not in _FORMATS:
            raise InputError(f"the codec {event.format[:20]!r} is not supported; dial with c(ulaw) or c(slin)")
        self._format = _FORMATS[event.format]

    def binary(self, data: bytes) -> None:
        self.leg.feed(data, self._format)
