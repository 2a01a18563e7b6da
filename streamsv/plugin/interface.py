"""The service and its calls, as a source sees them.

A source is an async context manager, registered under the `streamsv.sources` entry points:

    @asynccontextmanager
    async def source(host: Host, address: Address) -> AsyncIterator[Address]:
        ...            # start listening
        yield bound    # the address really bound
        ...            # stop

It is called, and must call back, on the service's event loop only. Beyond loopback it needs an allow-list, unless it
has a method `guarded(host)` which says that it checks its peers itself.
"""

import socket
import ssl
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from ipaddress import ip_address
from typing import Any, Protocol, TypeVar

import msgspec

from streamsv.audio.stream import Format
from streamsv.validation import Address as Address


def is_loopback(host: str) -> bool:
    """Say whether a host is loopback by its spelling alone, as another name that resolves so may be anybody's."""
    with suppress(ValueError):
        return host == "localhost" or ip_address(host).is_loopback
    return False


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Subclass it to declare what a source's `[options.NAME]` table may hold."""


Chosen = TypeVar("Chosen", bound=Options)
EventListener = Callable[[str, bytes], None]
"""Takes the last level of an event's topic, and its JSON."""


class Line(Protocol):
    """The caller's side of one call. Once the call has ended, its methods do nothing."""

    def feed(self, data: bytes, format: Format) -> None:
        """Hand over audio, in pieces of any size. It is only queued, so this is cheap. No bytes show it is alive."""

    def feed_agent(self, data: bytes, format: Format) -> None:
        """Hand over the agent's side as it comes, if the platform sends it. It only tells echo, and is never scored."""

    def claim(self, metadata: Mapping[str, Any]) -> None:
        """Make the claim that the platform's metadata holds, if it has a `speaker`. Other keys do no harm."""

    def doubt(self) -> None:
        """Say that the call may be over, and its id about to be used again. Requests wait for `feed` or `close`."""

    def close(self, reason: str = "hangup", detail: str | None = None) -> None:
        """End the call. Both texts go out in its `end` event, so keep what the caller said or keyed out of them.

        `hangup` decides what is open, and any other reason makes it an `error`. `new_stream` is a hang-up after which
        the id is opened again: a claim that waited in doubt may belong to that next call, but never an enrolment.
        """


class Host(Protocol):
    """The service, as one source sees it."""

    @property
    def max_calls(self) -> int: ...

    @property
    def tls(self) -> ssl.SSLContext | None:
        """The operator's certificate, if there is one."""

    def options(self, kind: type[Chosen]) -> Chosen:
        """Return this source's settings, or raise InputError if they do not fit `kind`."""

    def admits(self, peer_ip: str) -> bool:
        """Say whether the operator's allow-list lets this peer send calls."""

    def bind(self, address: Address, kind: socket.SocketKind = socket.SOCK_STREAM) -> socket.socket:
        """Return a non-blocking socket, listening if it is TCP, whose port the machine's other workers can share."""

    def open(self, call_id: str, on_end: Callable[[], None], on_event: EventListener | None = None) -> Line:
        """Start a call, or raise InputError if its id is in use or the worker is full.

        `on_end` runs if the service ends the call itself, as when it falls silent or the service stops.
        `on_event` gets each of the call's events, the last of which is `end`.
        """

    def every_tick(self, callback: Callable[[], None]) -> None:
        """Run `callback` just before each turn of the engine. Sockets read here cost no wake-up for each packet."""


Source = Callable[[Host, Address], AbstractAsyncContextManager[Address]]
