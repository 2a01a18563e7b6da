"""A call's queue of audio and other work, in the order in which they came."""

from collections import deque
from collections.abc import Callable
from functools import partial

from streamsv.audio.stream import Format
from streamsv.engine.audio_buffer import PCM, Feed

_MOST_AGENT_BYTES = 32_000  # These are gathered while the caller sends nothing.


class Inbox:
    """Audio that cannot yet fill a block is only gathered, which saves a live call most of its turns."""

    __slots__ = ("_agent", "_agent_format", "_feed", "_format", "_gathered", "_short", "_wake", "_work")

    def __init__(self, feed: Feed, wake: Callable[[], None]) -> None:
        self._feed = feed
        self._wake: Callable[[], None] | None = wake
        self._work: deque[Callable[[], None]] = deque()
        self._gathered, self._format, self._short = b"", PCM, 0
        self._agent, self._agent_format = b"", PCM

    def put_agent_audio(self, data: bytes, format: Format) -> None:
        """It is passed on just before the caller's audio that was gathered with it."""
        if format is not self._agent_format or len(self._agent) > _MOST_AGENT_BYTES:
            self._pass_on()
            self._agent_format = format
        self._agent += data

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
        agent, self._agent = self._agent, b""
        if agent:
            self.put(partial(self._feed.add_agent, agent, self._agent_format))
        if data:
            self.put(partial(self._feed.add, data, self._format))
