"""Starting and stopping one worker: its store, broker connection, sources and HTTP server."""

import asyncio
import gc
import logging
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing, suppress
from importlib.metadata import entry_points
from ipaddress import ip_address
from urllib.parse import urlsplit

from streamsv.engine.playback import warm_up
from streamsv.errors import InputError
from streamsv.plugin import Address, Source
from streamsv.service.bus import Broker, Bus
from streamsv.service.clerk import Clerk
from streamsv.service.consultant import Consultant
from streamsv.service.messages import Status, Topics
from streamsv.service.outbox import Outbox
from streamsv.service.site import open_site
from streamsv.service.switchboard import Switchboard
from streamsv.settings import Settings

log = logging.getLogger(__name__)

_LAST_DELIVERY_SECONDS = 5


def parse_address(text: str) -> Address:
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port is not None and parts.netloc == text:
            return Address(parts.hostname, parts.port)
    raise InputError(f"expected an address such as 127.0.0.1:9092, not {text!r}")


def _find_source(text: str, settings: Settings) -> tuple[str, Source, Address]:
    name, _, where = text.partition("=")
    installed = entry_points(group="streamsv.sources")
    if name not in installed.names:
        raise InputError(
            f"no source is named {name!r}; give NAME=HOST:PORT with one of: {', '.join(sorted(installed.names))}"
        )
    address = parse_address(where)
    try:
        local = all(ip_address(found[4][0]).is_loopback for found in socket.getaddrinfo(*address))
    except (OSError, UnicodeError) as error:
        raise InputError(f"{name} cannot listen on {address}: {error}") from error
    if not (local or settings.allow):
        raise InputError(f"{name} on {address} could be reached by anyone; name the peers that may call with --allow")
    return name, installed[name].load(), address


def _allow_many_sockets(max_calls: int) -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(max_calls + 1024, hard % 2**63)), hard))


@asynccontextmanager
async def _task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A TaskGroup that lets an InputError out as itself."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
    except* InputError as errors:
        raise errors.exceptions[0] from None


@asynccontextmanager
async def worker(settings: Settings) -> AsyncIterator[Status]:
    """Serve calls. On leaving, every call is ended and the broker gets a few seconds to take the last events."""
    topics, broker = Topics(settings.topic_prefix), Broker.from_url(settings.mqtt) if settings.mqtt else None
    sources = [_find_source(text, settings) for text in settings.source]
    http = parse_address(settings.http) if settings.http else None
    _allow_many_sockets(settings.max_calls)
    async with AsyncExitStack() as stack:

        async def listen(name: str, address: Address, server: AbstractAsyncContextManager[Address]) -> str:
            try:
                bound = await stack.enter_async_context(server)
            except OSError as error:
                raise InputError(f"{name} cannot listen on {address}: {error.strerror}") from error
            log.info("%s is listening on %s", name, bound)
            return str(bound)

        clerk = stack.enter_context(closing(Clerk(stack.enter_context(open_site(settings)))))
        consultant = stack.enter_context(closing(Consultant()))
        outbox = stack.enter_context(closing(Outbox(settings.data)))
        if broker is None:
            from streamsv.service.broker import embedded_broker

            broker = Broker(await stack.enter_async_context(embedded_broker(settings.broker_port)))
            log.info("the embedded broker is listening on mqtt://%s", broker.address)
        bus, tasks = Bus(broker, topics, outbox), await stack.enter_async_context(_task_group())
        switchboard = Switchboard(settings, clerk, consultant, outbox, bus, topics, tasks)

        def problems() -> list[str]:
            found = ["no broker" if not bus.connected else None, "no store" if clerk.failing else None]
            return [problem for problem in (*found, switchboard.refusal()) if problem]

        status = Status(outbox.worker, "online", clerk.site.model.id, [], None)
        for name, source, address in sources:
            status.sources.append(f"{name}={await listen(name, address, source(switchboard, address))}")
        if http:
            from streamsv.service.http import http_server

            status.http = await listen("http", http, http_server(http, problems))
        warm_up(clerk.site.model)
        gc.freeze()  # numba's many objects would otherwise make each full collection a pause in every call
        calls = tasks.create_task(switchboard.run())
        others = [tasks.create_task(job) for job in (bus.run(status, switchboard.on_request), clerk.keep_fresh())]
        yield status
        switchboard.stop()
        await calls
        bus.stop()
        await asyncio.wait(others[:1], timeout=_LAST_DELIVERY_SECONDS)
        for task in others:
            task.cancel()
        if outbox:
            log.warning("%d events wait in the outbox for the next start", len(outbox))
