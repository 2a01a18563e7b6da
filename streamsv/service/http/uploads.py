"""Recordings that come as a request's body. They are held in memory, a few at a time, and never written."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import msgspec
from aiohttp import web

from streamsv.audio import RATE
from streamsv.audio.files import Recording
from streamsv.errors import InputError
from streamsv.service.http.errors import RefusedError

MAX_UPLOAD_BYTES = 64 * 2**20
MAX_UPLOAD_SECONDS = 3660
"""Seconds of audio."""
MAX_UPLOADS = 8
TEXT_HEADER = "Streamsv-Text"
"""Digits are kept out of the URL, which proxies log."""

_SENDING_SECONDS = 60
_LEAST_BYTES_A_SECOND = 64_000
_GRACE_SECONDS = 0.5  # A sender may fall so far behind that rate, and can get no further ahead of it.


class Sound(msgspec.Struct, forbid_unknown_fields=True):
    """How to read an upload."""

    channel: int | None = None
    suffix: str = ""


@dataclass(frozen=True, repr=False)
class Upload:
    """A request's body, and any digits that it should start with."""

    data: bytes
    text: str | None


@dataclass(frozen=True)
class PacedAudio:
    """An upload's audio, which is given only between ticks so that it takes no time from live calls."""

    recording: Recording
    between_ticks: threading.Event

    @classmethod
    def of(cls, upload: Upload, sound: Sound, between_ticks: threading.Event) -> "PacedAudio":
        suffix = sound.suffix.lstrip(".")
        name = f"the upload.{suffix[:11]}" if suffix.isalnum() else "the upload"
        return cls(Recording(Path(name), channel=sound.channel, data=upload.data), between_ticks)

    def pieces(self) -> Iterator[bytes]:
        n_bytes = 0
        for piece in self.recording.pieces():
            n_bytes += len(piece)
            if n_bytes > 2 * RATE * MAX_UPLOAD_SECONDS:
                raise InputError(f"an upload may be {MAX_UPLOAD_SECONDS // 60} minutes long at most")
            self.between_ticks.wait(1)
            yield piece


@dataclass(eq=False)
class _Place:
    """One of the MAX_UPLOADS places. Its holder is slow from `slow_at`, unless more bytes come."""

    sending: asyncio.Timeout | None
    slow_at: float


class Uploads:
    """Reads bodies. When every place is taken, a slow sender loses theirs to a newcomer."""

    def __init__(self) -> None:
        self._places: set[_Place] = set()

    @asynccontextmanager
    async def read(self, request: web.Request) -> AsyncIterator[bytes]:
        """Give a request's body, and keep its place until the context is left."""
        if request.content_type.startswith("multipart/"):
            raise RefusedError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send the file itself as the body, not a form")
        _check_size(request.content_length or 0)
        if len(self._places) >= MAX_UPLOADS:
            self._evict_slowest()
        place = _Place(None, time.monotonic() + _GRACE_SECONDS)
        self._places.add(place)
        try:
            yield await _receive(request, place)
        finally:
            self._places.discard(place)

    def _evict_slowest(self) -> None:
        slow = [place for place in self._places if place.sending and place.slow_at < time.monotonic()]
        if not slow:
            raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS, f"{MAX_UPLOADS} uploads are in hand already")
        slowest = min(slow, key=lambda place: place.slow_at)
        self._places.remove(slowest)
        if slowest.sending and not slowest.sending.expired():
            slowest.sending.reschedule(0)


def _check_size(n_bytes: int) -> None:
    if n_bytes > MAX_UPLOAD_BYTES:
        raise RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"an upload may have {MAX_UPLOAD_BYTES} bytes")


async def _receive(request: web.Request, place: _Place) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_SENDING_SECONDS) as place.sending:
            async for chunk in request.content.iter_any():
                body += chunk
                _check_size(len(body))
                earned = len(chunk) / _LEAST_BYTES_A_SECOND
                place.slow_at = min(place.slow_at + earned, time.monotonic() + _GRACE_SECONDS)
    except TimeoutError:
        raise RefusedError(HTTPStatus.REQUEST_TIMEOUT, "the upload came too slowly; send it again") from None
    finally:
        place.sending = None
    return bytes(body)
