"""What mod_audio_stream, mod_audio_fork and jambonz send, with no I/O: any metadata as text, then 16-bit samples."""

import re
from typing import Any

from streamsv.plugin import Format, InputError
from streamsv.plugin.dialect import Dialect, decoded
from streamsv.plugin.leg import Stereo


def _first(metadata: dict[str, Any], *names: str) -> str:
    return next((str(metadata[name]) for name in names if metadata.get(name)), "")


def _rate(text: str) -> int:
    """Read a sample rate as the modules take it: `8000` or `8k`."""
    if not (found := re.fullmatch(r"([0-9]{1,6})(k?)", text.lower())):
        raise InputError("the metadata's rate must be a number of hertz, such as 8000")
    return int(found[1]) * (1000 if found[2] else 1)


class AudioFork(Dialect):
    """Text after the start, DTMF among it, is dropped."""

    _format = Format()
    _stereo: Stereo | None = None

    def text(self, data: bytes) -> None:
        if not self.leg.line:
            self._start(decoded(data, dict[str, Any]) if data.lstrip().startswith(b"{") else {})

    def binary(self, data: bytes) -> None:
        if not self.leg.line:
            self._start({})
        (self._stereo or self.leg).feed(data, self._format)

    def _start(self, sent: dict[str, Any]) -> None:
        nested = sent["metadata"] if isinstance(sent.get("metadata"), dict) else {}
        metadata = self.handshake.query | nested | sent
        self.leg.start(_first(metadata, "callSid", "uuid") or str(self.handshake.peer), metadata)
        self._format = Format("s16le", _rate(_first(metadata, "sampleRate", "rate") or "8000"))
        if (mix := _first(metadata, "mixType", "mix").lower()) == "stereo":
            self._stereo = Stereo(self.leg, caller=0)
        elif mix not in ("", "mono"):
            raise InputError("the audio must be the caller's alone: ask for mono, not a mix")
