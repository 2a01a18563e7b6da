"""Everything that a source of calls needs from streamsv.

A source is an async context manager, registered under the `streamsv.sources` entry points:

    @asynccontextmanager
    async def source(host: Host, address: Address) -> AsyncIterator[Address]:
        ...            # start listening
        yield bound    # the address really bound
        ...            # stop

It is called, and must call back, on the service's event loop only.
"""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from streamsv.audio.stream import Format
from streamsv.errors import InputError

__all__ = ["Address", "Format", "Host", "InputError", "Line", "Source"]


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Line(Protocol):
    """The caller's side of one call. Once the call has ended, both methods do nothing."""

    def feed(self, data: bytes, format: Format) -> None:
        """Hand over audio, in pieces of any size. It is only queued, so this is cheap."""

    def close(self, reason: str = "hangup", detail: str | None = None) -> None:
        """End the call. Both texts go out in its `end` event, so keep what the caller said or keyed out of them."""


class Host(Protocol):
    """The service, as a source sees it."""

    @property
    def max_calls(self) -> int: ...

    def admits(self, peer_ip: str) -> bool:
        """Whether the operator's allow-list lets this peer send calls."""

    def open(self, call_id: str, on_end: Callable[[], None]) -> Line:
        """Start a call, or raise InputError if its id is in use or the worker is full.

        `on_end` runs if the service ends the call itself, as when it falls silent or the service stops.
        """

    def every_tick(self, callback: Callable[[], None]) -> None:
        """Run `callback` just before each turn of the engine. Sockets read here cost no wake-up for each packet."""


Source = Callable[[Host, Address], AbstractAsyncContextManager[Address]]
