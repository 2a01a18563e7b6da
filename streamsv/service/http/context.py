"""What the API's routes work with: the worker, and threads of their own, so that live calls never wait for them."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus

from aiohttp import web

from streamsv.service.http.errors import RefusedError
from streamsv.service.http.tokens import Role, Tokens, User
from streamsv.service.http.uploads import TEXT_HEADER, PacedAudio, Sound, Upload, Uploads
from streamsv.service.store_sync import NO_STORE
from streamsv.service.threads import Result, WorkerThread
from streamsv.service.worker import Worker
from streamsv.verify.digits.text import digits_of

_STORE_SECONDS = 10
_HEARING_SECONDS = 120


class ApiContext:
    """One for each worker's HTTP server."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.site = worker.site
        self.store = worker.site.store
        self._tokens = Tokens(worker.settings)
        self._uploads = Uploads()
        self._store_thread = WorkerThread("api", _STORE_SECONDS)
        self._upload_thread = WorkerThread("uploads", _HEARING_SECONDS)

    def user(self, token: str, role: Role) -> User:
        """Return whose token this is, or refuse it if they do not have the role."""
        if not (user := self._tokens.user(token)):
            raise RefusedError(HTTPStatus.UNAUTHORIZED, "give a token, as `Authorization: Bearer TOKEN`")
        if not user.may(role):
            raise RefusedError(HTTPStatus.FORBIDDEN, "only an administrator may do that")
        return user

    async def ask(self, work: Callable[[], Result]) -> Result:
        """Do something quick with the store."""
        return await self._store_thread.run(work)

    async def hear(self, work: Callable[[], Result]) -> Result:
        """Do something with an upload's audio."""
        if self.worker.store_sync.problem == NO_STORE:
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "the store is not answering")
        return await self._upload_thread.run(work)

    def audio(self, upload: Upload, sound: Sound) -> PacedAudio:
        """Return an upload's audio."""
        return PacedAudio.of(upload, sound, self.worker.calls.between_ticks)

    @asynccontextmanager
    async def upload(self, request: web.Request) -> AsyncIterator[Upload]:
        """Read a request's body and its digits."""
        text = digits_of(request.headers[TEXT_HEADER]) if TEXT_HEADER in request.headers else None
        if text:
            self.site.model.require_digits()
        async with self._uploads.read(request) as data:
            yield Upload(data, text)

    def close(self) -> None:
        self._store_thread.close()
        self._upload_thread.close()
