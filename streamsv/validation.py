"""Ids, addresses and JSON as they come from outside. It imports no numerics, so that a bus client stays light."""

import socket
import unicodedata
from contextlib import suppress
from typing import NamedTuple, Self
from urllib.parse import urlsplit

import msgspec

from streamsv.errors import InputError

MAX_TEXT = 256
"""Characters in an id or a consent reference."""
BAD_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
"""All that decoding someone else's JSON may raise."""


def checked_text(text: str, what: str = "speaker") -> str:
    """Return an id in the one spelling that is stored: composed accents, and no space at the ends."""
    text = unicodedata.normalize("NFC", text).strip()
    if not 0 < len(text) <= MAX_TEXT:
        raise InputError(f"the {what} must have 1 to {MAX_TEXT} characters, not {len(text)}")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise InputError(f"the {what} must not hold control characters")
    return text


class Address(NamedTuple):
    """A host and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read HOST:PORT, with an IPv6 host in brackets."""
        with suppress(ValueError):
            parts = urlsplit(f"//{text}")
            if parts.hostname and parts.port is not None and parts.netloc == text:
                return cls(parts.hostname, parts.port)
        raise InputError(f"expected an address such as 127.0.0.1:9092, not {text!r}")

    @classmethod
    def of(cls, listener: socket.socket) -> Self:
        """Return the address that a socket is bound to."""
        return cls(*listener.getsockname()[:2])
