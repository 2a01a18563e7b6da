"""A broker, as its URL names it."""

import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import aiomqtt

from streamsv.errors import InputError
from streamsv.validation import Address

ClientKind = TypeVar("ClientKind", bound=aiomqtt.Client)


def _tls(ca: str | None = None, cert: str | None = None, key: str | None = None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert:
            context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise InputError(f"cannot use the files that the broker's URL names: {error}") from error
    return context


@dataclass(frozen=True)
class Broker:
    """Where a broker is, and how to sign in to it."""

    address: Address
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Parse a URL. The error does not repeat it, as it may hold a password."""
        with suppress(ValueError):
            parts = urlsplit(url)
            secure = parts.scheme == "mqtts"
            files = dict(parse_qsl(parts.query))
            known = files.keys() <= {"ca", "cert", "key"} if secure else parts.scheme == "mqtt" and not files
            if known and parts.hostname and not (parts.path.strip("/") or parts.fragment):
                username, password = (text and unquote(text) for text in (parts.username, parts.password))
                address = Address(parts.hostname, parts.port or (8883 if secure else 1883))
                return cls(address, _tls(**files) if secure else None, username, password)
        raise InputError(
            "the broker's URL must look like mqtt://HOST:PORT or mqtts://USER:PASSWORD@HOST:PORT?ca=FILE&cert=FILE&key=FILE"
        )

    def client(self, kind: type[ClientKind], **options: Any) -> ClientKind:
        """Make a client of this broker, which has yet to connect."""
        return kind(
            *self.address,
            username=self.username,
            password=self.password,
            tls_context=self.tls,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            **options,
        )
