"""Health and readiness over HTTP."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from streamsv.plugin import Address


@asynccontextmanager
async def http_server(address: Address, problems: Callable[[], list[str]]) -> AsyncIterator[Address]:
    """`problems` lists what keeps the worker from taking calls."""

    async def health(_: web.Request) -> web.Response:
        return web.json_response({"healthy": True})

    async def readiness(_: web.Request) -> web.Response:
        found = problems()
        return web.json_response({"ready": not found, "problems": found}, status=503 if found else 200)

    app = web.Application()
    app.add_routes([web.get("/healthz", health), web.get("/readyz", readiness)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, *address).start()
        yield Address(*runner.addresses[0][:2])
    finally:
        await runner.cleanup()
