"""Routes as typed functions, from which both the parsing of a request and the OpenAPI document follow.

A function takes the ApiContext, then by name: `user`, each id in its path, and any of `query`, `body` and `upload`.
"""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar, get_type_hints

import msgspec
from aiohttp import web

from streamsv.bus.messages import MAX_REQUEST_BYTES, checked_request
from streamsv.errors import InputError
from streamsv.service.http.context import ApiContext
from streamsv.service.http.errors import RefusedError
from streamsv.service.http.tokens import Role
from streamsv.validation import checked_text

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
_BODY_SECONDS = 10


class _NoQuery(msgspec.Struct, forbid_unknown_fields=True):
    pass


class Problem(msgspec.Struct):
    """The cause of a refusal or a failure."""

    error: str


def json_response(value: Any, status: int = HTTPStatus.OK) -> web.Response:
    """Make a response of anything that msgspec can encode."""
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


@dataclass(frozen=True)
class Route:
    """One method and path, with the function that answers it and that function's type hints."""

    method: str
    path: str
    role: Role
    status: HTTPStatus
    function: Callable[..., Awaitable[Any]]
    hints: dict[str, Any]

    @property
    def ids(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.path)

    @property
    def summary(self) -> str:
        return inspect.getdoc(self.function) or ""

    async def answer(self, api: ApiContext, request: web.Request) -> web.Response:
        """Check the token, parse what the function asks for, and call it."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        given: dict[str, Any] = {"user": api.user(token.strip() if scheme.lower() == "bearer" else "", self.role)}
        given |= {name: checked_text(request.match_info[name], name) for name in self.ids}
        try:
            given["query"] = msgspec.convert(dict(request.query), self.hints.get("query", _NoQuery), strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"bad query: {error}") from error
        if "body" in self.hints:
            async with asyncio.timeout(_BODY_SECONDS):
                data = await request.clone(client_max_size=MAX_REQUEST_BYTES).read()
            given["body"] = checked_request(self.hints["body"].kind, data)
        async with AsyncExitStack() as stack:
            if "upload" in self.hints:
                given["upload"] = await stack.enter_async_context(api.upload(request))
            result = await self.function(api, **{name: value for name, value in given.items() if name in self.hints})
        return web.Response(status=self.status) if result is None else json_response(result, self.status)


ROUTES: list[Route] = []


def route(method: str, path: str, role: Role, status: HTTPStatus = HTTPStatus.OK) -> Callable[[Handler], Handler]:
    """Register the decorated function under /v1, for users with this role."""

    def register(function: Handler) -> Handler:
        ROUTES.append(Route(method, f"/v1{path}", role, status, function, get_type_hints(function)))
        return function

    return register


def missing(what: str) -> RefusedError:
    """Make the error for a 404."""
    return RefusedError(HTTPStatus.NOT_FOUND, what)
