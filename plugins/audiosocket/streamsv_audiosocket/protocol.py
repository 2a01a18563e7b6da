"""The AudioSocket wire format, with no I/O: a byte of kind, two of length (big-endian), then the payload."""

from collections.abc import Iterator
from dataclasses import dataclass
from uuid import UUID

from streamsv.plugin import Format, InputError

_HANGUP = 0x00
_UUID = 0x01
_DTMF = 0x03
_ERROR = 0xFF
_RATES = (8000, 12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000)
_FORMATS = {0x10 + index: Format("s16le", rate) for index, rate in enumerate(_RATES)}
_LENGTHS = {_HANGUP: range(1), _UUID: range(16, 17), _DTMF: range(1, 2), _ERROR: range(256)}
_G711_FRAME = 160

HANGUP_FRAME = bytes(3)
SILENT_FRAME = b"\x10\x01\x40" + bytes(320)


@dataclass(frozen=True, slots=True)
class Start:
    """The frame that names the call."""

    call_id: str


@dataclass(frozen=True, slots=True)
class Audio:
    """A frame of the caller's audio."""

    data: bytes
    format: Format


@dataclass(frozen=True, slots=True)
class Hangup:
    """The frame that ends the call."""

    pass


class Parser:
    """One connection's bytes. It holds at most one unfinished frame, 65,538 bytes. Keypad digits are dropped unread."""

    def __init__(self) -> None:
        self._rest = b""
        self._started = False
        self.half_frames = 0
        """How many audio frames in a row had the size of G.711 sent under the kind of 16-bit PCM."""

    def receive(self, data: bytes) -> Iterator[Start | Audio | Hangup]:
        """Give the frames that these bytes complete, and raise InputError at the first bad header."""
        data = self._rest + data
        at = 0
        while at + 3 <= len(data):
            kind = data[at]
            length = data[at + 1] << 8 | data[at + 2]
            if not (self._started and kind in _FORMATS):
                self._check(kind, length)
            header = data[at : at + 3]
            payloads = []
            while at + 3 + length <= len(data) and data.startswith(header, at):
                at += 3 + length
                payloads.append(data[at - length : at])
                if kind not in _FORMATS:
                    break
            if not payloads:
                break
            if kind in _FORMATS:
                self.half_frames = self.half_frames + len(payloads) if length == _G711_FRAME else 0
                yield Audio(b"".join(payloads), _FORMATS[kind])
            elif kind == _UUID:
                self._started = True
                yield Start(str(UUID(bytes=payloads[0])))
            elif kind == _HANGUP:
                yield Hangup()
            elif kind == _ERROR:
                raise InputError("the peer sent an error frame")
        self._rest = data[at:]

    def finish(self) -> None:
        """Take note that the peer has closed the connection, which is how Asterisk hangs up."""
        if self._rest:
            raise InputError(f"the connection closed {len(self._rest)} bytes into a frame")

    def _check(self, kind: int, length: int) -> None:
        if kind in _FORMATS:
            raise InputError("audio came before the UUID frame")
        if kind not in _LENGTHS:
            raise InputError(f"unknown frame kind 0x{kind:02x}")
        if length not in _LENGTHS[kind]:
            raise InputError(f"a frame of kind 0x{kind:02x} cannot be {length} bytes long")
        if kind == _UUID and self._started:
            raise InputError("a second UUID frame came on one connection")
