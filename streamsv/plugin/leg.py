"""What a parser with no I/O drives: one peer's call, before, while and after it is open."""

from collections.abc import Callable, Mapping
from typing import Any

from streamsv.audio.stream import Format
from streamsv.errors import InputError
from streamsv.plugin.interface import EventListener, Host, Line


def _too_early(data: bytes, format: Format) -> None:
    raise InputError("audio came before the message that starts the call")


def _too_late(data: bytes, format: Format) -> None:
    pass


class Leg:
    """`on_end` runs if the service ends the call."""

    def __init__(self, host: Host, on_end: Callable[[], None]) -> None:
        self._host = host
        self._on_end = on_end
        self.line: Line | None = None
        self.feed: Callable[[bytes, Format], None] = _too_early
        self.feed_agent: Callable[[bytes, Format], None] = _too_early
        self.over = False

    def start(self, call_id: str, metadata: Mapping[str, Any], on_event: EventListener | None = None) -> str:
        """Open the call, and make any claim in its metadata. A `call_id` there replaces the platform's own."""
        if self.line or self.over:
            raise InputError("a second call was started on one connection")
        metadata = {key.lower(): value for key, value in metadata.items()}
        call_id = str(metadata.get("call_id") or call_id)
        self.line = self._host.open(call_id, self._cut_off, on_event)
        self.feed = self.line.feed
        self.feed_agent = self.line.feed_agent
        self.line.claim(metadata)
        return call_id

    def end(self, reason: str = "hangup", detail: str | None = None) -> None:
        if self.line and not self.over:
            self.line.close(reason, detail)
        self.over = True
        self.feed = self.feed_agent = _too_late

    def _cut_off(self) -> None:
        self.end()
        self._on_end()


class Stereo:
    """Feeds a leg from two interleaved channels, however the bytes are cut. `caller` is 0 or 1."""

    def __init__(self, leg: Leg, caller: int) -> None:
        self._leg = leg
        self._caller = caller
        self._rest = b""

    def feed(self, data: bytes, format: Format) -> None:
        data = self._rest + data
        whole = len(data) - len(data) % (2 * format.width)
        self._rest = data[whole:]
        samples = memoryview(data)[:whole].cast("H" if format.width == 2 else "B")
        self._leg.feed_agent(samples[1 - self._caller :: 2].tobytes(), format)
        self._leg.feed(samples[self._caller :: 2].tobytes(), format)
