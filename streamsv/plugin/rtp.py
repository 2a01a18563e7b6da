"""RTP (RFC 3550) with no I/O: one sender's packets in, their audio out, in order and each once."""

import re
import struct
from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

from streamsv.audio.stream import Encoding, Format
from streamsv.errors import InputError

STATIC_FORMATS = {0: Format("ulaw"), 8: Format("alaw")}
LATEST_BLOCKS = 8
"""Packets that wait for a missing one."""
MAX_PACKET = 8192
ROUND_SECONDS = 0.5

_HEADER = struct.Struct("!BBHII").unpack_from
_RTCP = range(192, 224)
_RTCP_BYE = 203
_COMFORT_NOISE = 13
_LONGEST_EVENT = 16  # bytes; a telephone event's type is dynamic, so its size has to tell it from audio
_PROBATION = 4  # packets of a new SSRC, with none of the old among them, before it is believed
_MAX_JUMP, _MAX_LATE = 3000, 1000  # in sequence numbers; beyond these the sender has started again
_MAX_UNREADABLE = 50
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0  # seconds. A shorter gap is closed up: a hole of silence would harm more
_ROUND_BYTES = 2_000_000  # of audio and pauses from one sender; UDP cannot hold it back, so more is dropped
_ENCODINGS: dict[str, Encoding] = {"PCMU": "ulaw", "PCMA": "alaw", "L16": "s16be"}

Item = TypeVar("Item")


def format_named(name: str) -> Format | None:
    """Read a format as SDP names it, such as `PCMU/8000`. Returns None for any but one channel of G.711 or L16."""
    found = re.fullmatch(r"(PCMU|PCMA|L16)/([0-9]{4,6})(/1)?", name.strip().upper())
    return Format(_ENCODINGS[found[1]], int(found[2])) if found else None


class Reorder(Generic[Item]):
    """Delivers numbered items in order, each once, and gives up on a missing one when WINDOW others wait."""

    __slots__ = ("_deliver", "held", "next")

    def __init__(self, deliver: Callable[[Item], None]) -> None:
        self._deliver = deliver
        self.held: dict[int, Item] = {}
        self.next: int | None = None

    def push(self, number: int, item: Item) -> None:
        if self.next is None or number >= self.next:
            self.held.setdefault(number, item)
            self._release(LATEST_BLOCKS)

    def flush(self) -> None:
        self._release(0)

    def _release(self, keep: int) -> None:
        while self.next in self.held or len(self.held) > keep:
            number = min(self.held)
            self.next = number + 1
            self._deliver(self.held.pop(number))


class Packet(NamedTuple):
    """The parts of an RTP packet that are used."""

    kind: int
    sequence: int
    timestamp: int
    ssrc: int
    payload: bytes


def parse(data: bytes) -> Packet | None:
    """Read an RTP packet. Returns None for RTCP, STUN, and anything whose lengths do not fit."""
    if not 12 <= len(data) <= MAX_PACKET or data[0] >> 6 != 2 or data[1] in _RTCP:
        return None
    first, kind, sequence, timestamp, ssrc = _HEADER(data)
    start = 12 + 4 * (first & 15)
    end = len(data) - (data[-1] if first & 0x20 else 0)
    if first & 0x10:
        start += 4 + 4 * int.from_bytes(data[start + 2 : start + 4])
    return Packet(kind & 0x7F, sequence, timestamp, ssrc, data[start:end]) if start <= end else None


def says_goodbye(data: bytes, ssrc: int) -> bool:
    """Say whether a datagram is RTCP with a BYE from that source."""
    at = 0
    while at + 8 <= len(data) and data[at] >> 6 == 2 and data[at + 1] in _RTCP:
        if data[at + 1] == _RTCP_BYE and int.from_bytes(data[at + 4 : at + 8]) == ssrc:
            return True
        at += 4 + 4 * int.from_bytes(data[at + 2 : at + 4])
    return False


class Stream:
    """Subclasses take the audio. `receive` and `flush` raise InputError once the codec proves to be another.

    Telephone events are dropped unread. Where the sender was silent, up to a second of silence is put back.
    """

    def __init__(self, formats: Mapping[int, Format]) -> None:
        self.formats = formats
        self.ssrc: int | None = None
        self.spent = 0
        """Bytes of the limit on the rate. Set it to 0 every ROUND_SECONDS; if it stays so, nothing came."""
        self._order: Reorder[Packet] = Reorder(self._play)
        self._newcomers: list[Packet] = []
        self._format = Format()
        self._width = 2
        self._kind = self._due = -1  # the payload type and the timestamp that are expected next
        self._n_unreadable = 0

    def begin(self, first: Packet) -> None:
        """Take note that a stream starts: the first, or one that takes the last one's place."""

    def feed(self, data: bytes, format: Format) -> None:
        raise NotImplementedError

    def goodbye(self) -> None:
        """Take note that RTCP says the stream is over."""

    def receive(self, data: bytes) -> None:
        size = len(data)
        order = self._order
        self.spent += size + 64
        if not 12 <= size <= MAX_PACKET or self.spent > _ROUND_BYTES:
            return
        first, kind, sequence, timestamp, ssrc = _HEADER(data)
        usual = first == 0x80 and kind == self._kind and timestamp == self._due and ssrc == self.ssrc
        if usual and order.next and sequence == order.next & 0xFFFF and not (order.held or self._newcomers):
            order.next += 1
            self._due = (timestamp + (size - 12) // self._width) & 0xFFFFFFFF
            self.feed(data[12:], self._format)
        elif packet := parse(data):
            self._sort(packet)
        elif self.ssrc is not None and says_goodbye(data, self.ssrc):
            self.flush()
            self.ssrc = None
            self.goodbye()

    def flush(self) -> None:
        """Stop waiting for missing packets."""
        self._order.flush()

    def _sort(self, packet: Packet) -> None:
        if packet.ssrc == self.ssrc:
            near = min(self._order.held, default=0) if self._order.next is None else self._order.next
            ahead = _ahead(packet.sequence, near)
            if -_MAX_LATE < ahead < _MAX_JUMP:
                self._newcomers.clear()
                return self._order.push(near + ahead, packet)
        newcomers = self._newcomers
        if newcomers and (
            packet.ssrc != newcomers[0].ssrc or abs(_ahead(packet.sequence, newcomers[0].sequence)) > 100
        ):
            newcomers.clear()
        if all(packet.sequence != other.sequence for other in newcomers):
            newcomers.append(packet)
        if len(newcomers) >= _PROBATION:
            self._adopt()
        return None

    def _adopt(self) -> None:
        packets = self._newcomers
        self._newcomers = []
        self.flush()
        first = packets[0]
        self._order = Reorder(self._play)
        self._due = -1
        if first.ssrc != self.ssrc:
            self.ssrc = first.ssrc
            self._n_unreadable = 0
            self.begin(first)
        for packet in packets:
            self._order.push(first.sequence + _ahead(packet.sequence, first.sequence), packet)

    def _play(self, packet: Packet) -> None:
        format = self.formats.get(packet.kind)
        if format and (packet.kind < 96 or len(packet.payload) > _LONGEST_EVENT):
            self._pause_until(packet.timestamp)
            self._format = format
            self._width = format.width
            self._kind = packet.kind
            self._n_unreadable = 0
            whole = len(packet.payload) // self._width
            self._due = (packet.timestamp + whole) & 0xFFFFFFFF
            self.feed(packet.payload[: whole * self._width], format)
        elif packet.kind == _COMFORT_NOISE or len(packet.payload) <= _LONGEST_EVENT:
            self._pause_until(packet.timestamp)
            self.feed(b"", self._format)
        else:
            self._n_unreadable += 1
            if self._n_unreadable == _MAX_UNREADABLE:
                raise InputError(f"RTP payload type {packet.kind} is not known to be G.711 or L16")

    def _pause_until(self, timestamp: int) -> None:
        gap = (timestamp - self._due) & 0xFFFFFFFF
        rate = self._format.rate
        if self._due >= 0 and _SHORTEST_PAUSE * rate <= gap < 2**31 and self.spent <= _ROUND_BYTES:
            silence = self._format.silence(min(gap, int(_LONGEST_PAUSE * rate)))
            self._due = timestamp
            self.spent = self.spent + len(silence)
            self.feed(silence, self._format)


def _ahead(sequence: int, of: int) -> int:
    return (sequence - of + 0x8000) % 0x10000 - 0x8000
