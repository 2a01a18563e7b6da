"""A platform's protocol over a WebSocket, with no I/O, and the checks on who may open one."""

import binascii
import hmac
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from streamsv.errors import InputError
from streamsv.plugin.interface import Address, Options, is_loopback
from streamsv.plugin.leg import Leg
from streamsv.validation import BAD_JSON as BAD_JSON

Message = TypeVar("Message")


def bad_message(error: Exception) -> InputError:
    """Say what is wrong with a message without its value, which may be a caller's digits."""
    return InputError(f"a bad message: {re.sub(r'''(?s)value .*?(?= - at `|$)''', 'value', str(error))[:200]}")


def decoded(data: bytes, kind: type[Message]) -> Message:
    """Decode JSON as this type, or raise InputError."""
    try:
        return msgspec.json.decode(data, type=kind)
    except BAD_JSON as error:
        raise bad_message(error) from None


def converted(values: Mapping[str, Any], kind: type[Message], strict: bool = True) -> Message:
    """Convert a mapping to this type, or raise InputError."""
    try:
        return msgspec.convert(values, kind, strict=strict)
    except msgspec.ValidationError as error:
        raise bad_message(error) from None


def same_secret(given: str, expected: str) -> bool:
    """Compare two secrets in constant time."""
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


@dataclass(frozen=True, repr=False)
class Handshake:
    """The request that opened the WebSocket."""

    peer: Address
    target: str
    """The path and any query."""
    headers: Mapping[str, str]
    """By names in lower case."""

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2]))

    def presents(self, token: str) -> bool:
        """Say whether the token is in any of the places where one platform or another can put it."""
        scheme, _, credentials = self.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic":
            with suppress(ValueError):
                credentials = binascii.a2b_base64(credentials).decode().partition(":")[2]
        found = [
            credentials.strip(),
            self.headers.get("x-api-key", ""),
            self.headers.get("x-telnyx-streaming-auth-token", ""),
            self.query.get("token", ""),
            unquote(self.target.partition("?")[0].rstrip("/").rpartition("/")[2]),
        ]
        return any(same_secret(given, token) for given in found)

    def from_another_site(self) -> bool:
        """Say whether another site's page made a browser connect.

        Some platforms send the server itself as the Origin.
        """
        if "origin" not in self.headers:
            return False
        with suppress(ValueError):
            origin = urlsplit(self.headers["origin"]).hostname or ""
            if is_loopback(self.peer.host):
                return not is_loopback(origin)
            return origin != urlsplit(f"//{self.headers.get('host', '')}").hostname
        return True


class TokenOptions(Options, frozen=True):
    """The options of a source whose peers may have to show a token."""

    token: str = ""

    @property
    def guarded(self) -> bool:
        """Whether peers must prove themselves."""
        return bool(self.token)

    def refusal(self, handshake: Handshake) -> str | None:
        """Say why a peer is refused, if it fails any check that is set."""
        if self.token and not handshake.presents(self.token):
            return "the token is missing or wrong"
        if not self.guarded and handshake.from_another_site():
            return "a page from another site needs a token"
        return None


class Socket(Protocol):
    """The WebSocket, as a dialect sees it."""

    def send(self, text: bytes) -> None: ...

    def close(self, error: str | None = None) -> None: ...


class Dialect:
    """One connection. An InputError from `text` or `binary` ends its call as a `protocol_error`."""

    Options: ClassVar[type[TokenOptions]] = TokenOptions

    def __init__(self, leg: Leg, socket: Socket, handshake: Handshake, options: Any) -> None:
        self.leg = leg
        self.socket = socket
        self.handshake = handshake
        self.options = options

    def text(self, data: bytes) -> None:
        raise NotImplementedError

    def binary(self, data: bytes) -> None:
        raise InputError("a binary message has no meaning here")

    def closing(self) -> None:
        """Feed any audio that is held back, as the peer is hanging up."""

    def part(self, error: str | None) -> None:
        """Take leave of the peer: the service has ended the call, or there was an error."""
        self.socket.close(error)
