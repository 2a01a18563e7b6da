"""What a parser with no I/O drives: one peer's call, before, while and after it is open."""

from collections.abc import Callable, Mapping
from typing import Any

from streamsv.audio.stream import Format
from streamsv.errors import InputError
from streamsv.plugin.interface import Host, Line, Watcher


def _too_early(data: bytes, format: Format) -> None:
    raise InputError("audio came before the message that starts the call")


def _too_late(data: bytes, format: Format) -> None:
    pass


class Leg:
    """`on_end` runs if the service ends the call."""

    def __init__(self, host: Host, on_end: Callable[[], None]) -> None:
        self._host, self._on_end = host, on_end
        self.line: Line | None = None
        self.feed: Callable[[bytes, Format], None] = _too_early
        self.over = False

    def start(self, call_id: str, metadata: Mapping[str, Any], on_event: Watcher | None = None) -> str:
        """Open the call, and make any claim in its metadata. A `call_id` there replaces the platform's own."""
        if self.line or self.over:
            raise InputError("a second call was started on one connection")
        metadata = {key.lower(): value for key, value in metadata.items()}
        call_id = str(metadata.get("call_id") or call_id)
        self.line = self._host.open(call_id, self._cut_off, on_event)
        self.feed = self.line.feed
        self.line.claim(metadata)
        return call_id

    def end(self, reason: str = "hangup", detail: str | None = None) -> None:
        if self.line and not self.over:
            self.line.close(reason, detail)
        self.over, self.feed = True, _too_late

    def _cut_off(self) -> None:
        self.end()
        self._on_end()


class Channel:
    """One channel of two that are interleaved, however the bytes are cut."""

    def __init__(self, index: int, format: Format) -> None:
        self._index, self._width, self._rest = index, format.width, b""

    def take(self, data: bytes) -> bytes:
        data = self._rest + data
        whole = len(data) - len(data) % (2 * self._width)
        self._rest = data[whole:]
        return memoryview(data)[:whole].cast("H" if self._width == 2 else "B")[self._index :: 2].tobytes()
