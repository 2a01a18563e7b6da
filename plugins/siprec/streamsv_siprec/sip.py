"""As much of SIP (RFC 3261) as a recording server needs, with no I/O: requests in, responses and a BYE out."""

import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from streamsv.plugin import InputError

MAX_MESSAGE = 65_536
_MAX_HEADERS = 200
_COMPACT = {"v": "via", "f": "from", "t": "to", "i": "call-id", "m": "contact", "l": "content-length"}
_COMPACT |= {"c": "content-type", "k": "supported", "x": "session-expires"}
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_REQUEST_LINE = re.compile(r"([A-Z]+) \S+ SIP/2\.0")
_PHRASES = {
    200: "OK",
    405: "Method Not Allowed",
    420: "Bad Extension",
    481: "Call/Transaction Does Not Exist",
    488: "Not Acceptable Here",
    500: "Server Internal Error",
    503: "Service Unavailable",
}


@dataclass(frozen=True, repr=False)
class Part:
    """Headers, by their long names in lower case, and a body."""

    headers: list[tuple[str, str]]
    body: bytes

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.headers if key == name]

    def get(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def tokens(self, name: str) -> set[str]:
        return {token.strip().lower() for value in self.all(name) for token in value.split(",")} - {""}

    def bodies(self) -> dict[str, bytes]:
        """Return the body by its type, or those of its parts."""
        kind = self.get("content-type")
        parts = [self]
        if found := re.match(r'(?i)multipart/.*?\bboundary *= *(?:"([^"]+)"|([^; ]+))', kind):
            pieces = (b"\n" + self.body).split(b"\n--" + _bytes(found[1] or found[2]))[1:]
            parts = [_split(piece)[1] for piece in pieces[:16] if not piece.startswith(b"--")]
        return {part.get("content-type").partition(";")[0].strip().lower(): part.body for part in parts if part.body}


@dataclass(frozen=True, repr=False)
class Request(Part):
    """A SIP request."""

    method: str
    number: int
    """Of its CSeq."""

    def tag(self, name: str) -> str:
        found = re.search(r"(?i); *tag *= *([^; ]+)", self.get(name).rpartition(">")[2])
        return found[1] if found else ""

    def response(self, status: int, our_tag: str, headers: Iterable[str] = (), sdp: str = "") -> bytes:
        copied = [
            f"{name}: {value}"
            for name in ("Via", "Record-Route", "From", "Call-ID")
            for value in self.all(name.lower())
        ]
        lines = [f"SIP/2.0 {status} {_PHRASES[status]}", *copied, f"To: {self._us(our_tag)}"]
        return _message([*lines, f"CSeq: {self.number} {self.method}", *headers], sdp)

    def bye(self, our_tag: str, via: str) -> bytes:
        """Write the BYE that ends the dialog which this request began."""
        contact = self.get("contact") or self.get("from")
        target = contact.partition("<")[2].partition(">")[0] or contact.partition(";")[0]
        lines = [f"BYE {target} SIP/2.0", f"Via: {via};branch=z9hG4bK{secrets.token_hex(8)}", "Max-Forwards: 70"]
        lines += [f"Route: {route}" for route in self.all("record-route")]
        names = [f"From: {self._us(our_tag)}", f"To: {self.get('from')}", f"Call-ID: {self.get('call-id')}"]
        return _message([*lines, *names, "CSeq: 1 BYE"], "")

    def _us(self, tag: str) -> str:
        return self.get("to") + ("" if self.tag("to") else f";tag={tag}")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _message(lines: list[str], sdp: str) -> bytes:
    kind = ["Content-Type: application/sdp"] if sdp else []
    return _bytes("\r\n".join([*lines, *kind, f"Content-Length: {len(_bytes(sdp))}", "", sdp]))


def _split(data: bytes) -> tuple[str, Part]:
    """Return a message's first line, and what follows it."""
    head, body = [*_BLANK_LINE.split(data, 1), b""][:2]
    unfolded = re.sub(r"\r?\n[ \t]+", " ", head.decode(errors="surrogateescape"))
    first, *lines = unfolded.replace("\r", "").split("\n")
    if len(lines) > _MAX_HEADERS:
        raise InputError(f"a SIP message has over {_MAX_HEADERS} headers")
    pairs = ((name.strip().lower(), value.strip()) for name, _, value in (line.partition(":") for line in lines))
    return first, Part([(_COMPACT.get(name, name), value) for name, value in pairs], body)


def _length(part: Part) -> int | None:
    if not (text := part.get("content-length")):
        return None
    if not re.fullmatch("[0-9]{1,9}", text) or int(text) > MAX_MESSAGE:
        raise InputError(f"a SIP message's Content-Length must be a number up to {MAX_MESSAGE}")
    return int(text)


def parse(data: bytes) -> Request | None:
    """Read a SIP request. Returns None for a response or a keep-alive."""
    first, part = _split(data.lstrip(b"\r\n"))
    if not first or first.startswith("SIP/2.0 "):
        return None
    line = _REQUEST_LINE.fullmatch(first)
    number = re.match("[0-9]{1,10}", part.get("cseq"))
    if not (line and number and all(part.get(name) for name in ("via", "from", "to", "call-id"))):
        raise InputError("it is not a SIP request with Via, From, To, Call-ID and CSeq")
    if (length := _length(part)) is not None and length > len(part.body):
        raise InputError("a SIP message is shorter than its Content-Length")
    return Request(part.headers, part.body[:length], line[1], int(number[0]))


class Framer:
    """Cuts a TCP stream into messages. It holds at most one, unfinished."""

    def __init__(self) -> None:
        self._rest = bytearray()
        self._searched = 0
        self._size = 0

    def receive(self, data: bytes) -> Iterator[bytes]:
        self._rest += data
        while self._size or self._find_size():
            if len(self._rest) < self._size:
                return
            message = bytes(self._rest[: self._size])
            self._size = 0
            self._searched = 0
            del self._rest[: len(message)]
            yield message

    def _find_size(self) -> int:
        if self._rest.startswith((b"\r", b"\n")):  # keep-alives
            self._rest = self._rest.lstrip(b"\r\n")
        if blank := _BLANK_LINE.search(self._rest, max(self._searched - 3, 0), MAX_MESSAGE):
            self._size = blank.end() + (_length(_split(bytes(self._rest[: blank.end()]))[1]) or 0)
        elif len(self._rest) >= MAX_MESSAGE:
            raise InputError(f"a SIP message's headers are over {MAX_MESSAGE} bytes")
        self._searched = len(self._rest)
        return self._size
