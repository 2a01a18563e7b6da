"""What the API's routes work with: the worker, and threads of their own, so that live calls never wait for them."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import msgspec
from aiohttp import web

from streamsv.audio import RATE
from streamsv.audio.files import Recording
from streamsv.errors import InputError
from streamsv.service.http.tokens import Role, Tokens, User
from streamsv.service.threads import Answer, Helper
from streamsv.service.worker import Worker
from streamsv.verify.digits.text import digits_of

MAX_UPLOAD_BYTES = 64 * 2**20
MAX_UPLOAD_SECONDS = 3660
"""Of audio."""
MAX_UPLOADS = 8
TEXT_HEADER = "Streamsv-Text"
"""Digits are kept out of the URL, which proxies log."""

_STORE_SECONDS, _SENDING_SECONDS, _HEARING_SECONDS = 10, 60, 120


class RefusedError(Exception):
    def __init__(self, status: HTTPStatus, why: str) -> None:
        super().__init__(why)
        self.status = status


class Sound(msgspec.Struct):
    channel: int | None = None
    suffix: str = ""


@dataclass(frozen=True, repr=False)
class Upload:
    data: bytes
    text: str | None


@dataclass(frozen=True)
class _Paced:
    """Heard between ticks."""

    recording: Recording
    resting: threading.Event

    def pieces(self) -> Iterator[bytes]:
        n_bytes = 0
        for piece in self.recording.pieces():
            if (n_bytes := n_bytes + len(piece)) > 2 * RATE * MAX_UPLOAD_SECONDS:
                raise InputError(f"an upload may be {MAX_UPLOAD_SECONDS // 60} minutes long at most")
            self.resting.wait(1)
            yield piece


class Desk:
    def __init__(self, worker: Worker) -> None:
        self.worker, self.site, self.store = worker, worker.site, worker.site.store
        self._tokens = Tokens(worker.settings)
        self._asking, self._hearing = Helper("api", _STORE_SECONDS), Helper("uploads", _HEARING_SECONDS)
        self._n_uploads = 0

    def user(self, token: str, role: Role) -> User:
        if not (user := self._tokens.user(token)):
            raise RefusedError(HTTPStatus.UNAUTHORIZED, "give a token, as `Authorization: Bearer TOKEN`")
        if not user.may(role):
            raise RefusedError(HTTPStatus.FORBIDDEN, "only an administrator may do that")
        return user

    async def ask(self, work: Callable[[], Answer]) -> Answer:
        return await self._asking.do(work)

    async def hear(self, work: Callable[[], Answer]) -> Answer:
        if self.worker.keeper.failing:
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "the store is not answering")
        return await self._hearing.do(work)

    def audio(self, upload: Upload, sound: Sound) -> _Paced:
        suffix = f".{sound.suffix.lstrip('.')}" if sound.suffix.lstrip(".").isalnum() else ""
        recording = Recording(Path(f"the upload{suffix[:12]}"), channel=sound.channel, data=upload.data)
        return _Paced(recording, self.worker.switchboard.resting)

    @asynccontextmanager
    async def upload(self, request: web.Request) -> AsyncIterator[Upload]:
        """It is held in memory, and never written."""
        if request.content_type.startswith("multipart/"):
            raise RefusedError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send the file itself as the body, not a form")
        if (request.content_length or 0) > MAX_UPLOAD_BYTES:
            raise RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"an upload may have {MAX_UPLOAD_BYTES} bytes")
        if self._n_uploads >= MAX_UPLOADS:
            raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS, f"{MAX_UPLOADS} uploads are in hand already")
        text = digits_of(request.headers[TEXT_HEADER]) if TEXT_HEADER in request.headers else None
        if text:
            self.site.model.require_digits()
        self._n_uploads += 1
        try:
            async with asyncio.timeout(_SENDING_SECONDS):
                data = await request.read()
            yield Upload(data, text)
        finally:
            self._n_uploads -= 1

    def close(self) -> None:
        self._asking.close()
        self._hearing.close()
