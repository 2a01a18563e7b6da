"""The HTTP server: its limits, its errors, and what needs no token."""

import asyncio
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

from aiohttp import web

from streamsv.errors import InputError
from streamsv.plugin.sockets import Acceptor
from streamsv.service import metrics
from streamsv.service.http.context import ApiContext
from streamsv.service.http.errors import RefusedError
from streamsv.service.http.microphone import microphone
from streamsv.service.http.openapi import PROBES, openapi
from streamsv.service.http.routes import ROUTES, Problem, json_response
from streamsv.service.http.uploads import MAX_UPLOAD_BYTES
from streamsv.service.sources import bind
from streamsv.service.worker import Worker
from streamsv.store.database import StoreError
from streamsv.store.speakers import ConflictError
from streamsv.validation import Address

log = logging.getLogger(__name__)
_silenced = logging.Logger("aiohttp", logging.CRITICAL + 1)  # it would log a bad request's lines, a token among them

_CONSOLE = Path(__file__).parent / "console"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_POLICY = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_IDLE_SECONDS = 75
_FIRST_REQUEST_SECONDS = 10
_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class _Door:
    """Anyone may connect, 1,024 at a time. One who asks for nothing is not waited for."""

    max_calls = 768

    def __init__(self) -> None:
        self._silent: dict[web.RequestHandler, asyncio.TimerHandle] = {}

    def admits(self, peer_ip: str) -> bool:
        return True

    def protocol(self, server: web.Server, _: Address) -> web.RequestHandler:
        handler = server()
        self._silent[handler] = asyncio.get_running_loop().call_later(_FIRST_REQUEST_SECONDS, self._drop, handler)
        return handler

    @web.middleware
    async def middleware(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        if timer := self._silent.pop(request.protocol, None):
            timer.cancel()
        return await handler(request)

    def _drop(self, handler: web.RequestHandler) -> None:
        del self._silent[handler]
        handler.force_close()


def _problem(error: Exception) -> tuple[int, str]:
    """Return the status for an exception, and what the sender may be told."""
    match error:
        case RefusedError():
            return error.status, str(error)
        case web.HTTPException():
            return error.status, error.text or error.reason
        case StoreError():
            log.error("%s", error)
            return HTTPStatus.SERVICE_UNAVAILABLE, "the store failed; the worker's log says why"
        case ConflictError():
            return HTTPStatus.CONFLICT, str(error)
        case InputError() | ConnectionError() | web.RequestPayloadError():
            return HTTPStatus.BAD_REQUEST, str(error)
        case TimeoutError():
            return HTTPStatus.SERVICE_UNAVAILABLE, "it took too long, and may or may not have been done"
    log.error("a request failed", exc_info=error)
    return HTTPStatus.INTERNAL_SERVER_ERROR, "internal error; the worker's log says why"


@web.middleware
async def _as_json(request: web.Request, handler: _Handler) -> web.StreamResponse:
    try:
        response = await handler(request)
    except Exception as error:
        status, why = _problem(error)
        response = json_response(Problem(why), status)
        if status == HTTPStatus.UNAUTHORIZED:
            response.headers["WWW-Authenticate"] = "Bearer"
    if not response.prepared:
        response.headers.update(_HEADERS)
    return response


@web.middleware
async def _secure_only(request: web.Request, handler: _Handler) -> web.StreamResponse:
    """Where there is a certificate, answer plain HTTP only for probes, which carry no secret."""
    if not request.secure and request.path not in PROBES:
        raise RefusedError(HTTPStatus.BAD_REQUEST, "this server speaks HTTPS")
    return await handler(request)


def _open_routes(worker: Worker) -> list[web.RouteDef]:
    """Return the routes that need no token."""

    def get(path: str, make: Callable[[], web.Response]) -> web.RouteDef:
        async def handler(_: web.Request) -> web.Response:
            return make()

        return web.get(path, handler)

    def readiness(problems: list[str]) -> web.Response:
        return web.json_response({"ready": not problems, "problems": problems}, status=503 if problems else 200)

    def takes_calls() -> web.Response:
        refusal = worker.calls.refusal()
        return readiness([refusal] if refusal else [])

    def page(file: Path) -> web.Response:
        return web.Response(body=file.read_bytes(), content_type=_TYPES[file.suffix], charset="utf-8")

    return [
        get("/healthz", lambda: web.json_response({"healthy": True})),
        get("/readyz", lambda: readiness(worker.problems())),
        get("/readyz/calls", takes_calls),
        get("/metrics", lambda: web.Response(body=metrics.exposition(), content_type="text/plain", charset="utf-8")),
        get("/openapi.json", partial(json_response, openapi())),
        *(get(f"/{file.name.removesuffix('index.html')}", partial(page, file)) for file in _CONSOLE.iterdir()),
    ]


@asynccontextmanager
async def http_server(worker: Worker, address: Address, tls: ssl.SSLContext | None) -> AsyncIterator[Address]:
    """Serve a worker's API and console, and give the address that is bound."""
    with closing(ApiContext(worker)) as api:
        door = _Door()
        middlewares = [door.middleware, _as_json, *([_secure_only] if tls else [])]
        app = web.Application(middlewares=middlewares, client_max_size=MAX_UPLOAD_BYTES + 1)
        app.add_routes([*_open_routes(worker), web.get("/v1/microphone", partial(microphone, api))])
        app.add_routes(web.route(r.method, r.path.replace("}", ":[^/]+}"), partial(r.answer, api)) for r in ROUTES)
        limits: dict[str, Any] = {"keepalive_timeout": _IDLE_SECONDS, "auto_decompress": False}
        runner = web.AppRunner(
            app, access_log=None, logger=_silenced, shutdown_timeout=1, handle_signals=False, **limits
        )
        await runner.setup()
        assert runner.server
        try:
            listener = bind(address, socket.SOCK_STREAM, worker.settings.workers > 1)
            with closing(Acceptor(door, listener, partial(door.protocol, runner.server), tls, plain_too=True)):
                yield Address.of(listener)
        finally:
            await runner.cleanup()
