"""A call's queue of audio and other work, in the order in which they came."""

from collections import deque
from collections.abc import Callable
from functools import partial

from streamsv.audio.stream import Format
from streamsv.engine.feed import PCM, Feed


class Inbox:
    """Audio that cannot yet fill a block is only gathered, which saves a live call most of its turns."""

    __slots__ = ("_feed", "_format", "_gathered", "_short", "_wake", "_work")

    def __init__(self, feed: Feed, wake: Callable[[], None]) -> None:
        self._feed = feed
        self._wake: Callable[[], None] | None = wake
        self._work: deque[Callable[[], None]] = deque()
        self._gathered, self._format, self._short = b"", PCM, 0

    def put_audio(self, data: bytes, format: Format) -> None:
        if format is not self._format:
            self._pass_on()
            self._format = format
        self._gathered += data
        if len(self._gathered) >= self._short:
            self._pass_on()

    def put(self, work: Callable[[], None]) -> None:
        self._pass_on()
        if self._wake:
            self._work.append(work)
            self._wake()

    def do_next(self) -> bool:
        """Once the feed has nothing more to give. False if there is no work either."""
        if not self._work:
            self._short = self._feed.bytes_short(self._format)
            return False
        self._work.popleft()()
        return True

    def close(self) -> None:
        self._wake = None
        self._work.clear()

    def _pass_on(self) -> None:
        data, self._gathered, self._short = self._gathered, b"", 0
        if data:
            self.put(partial(self._feed.add, data, self._format))
