"""Starting and stopping one worker: its store, broker connection, sources and HTTP server."""

import asyncio
import gc
import logging
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from streamsv.bus.broker import Broker
from streamsv.bus.messages import Status
from streamsv.bus.topics import Topics
from streamsv.engine.offline import warm_up
from streamsv.errors import InputError
from streamsv.service import metrics
from streamsv.service.bus import Bus
from streamsv.service.clerk import Clerk
from streamsv.service.consultant import Consultant
from streamsv.service.keeper import Keeper
from streamsv.service.outbox import Outbox
from streamsv.service.roll import Roll
from streamsv.service.sources import find_sources, server_tls
from streamsv.service.switchboard import Switchboard
from streamsv.settings import Settings
from streamsv.site.site import Site, open_site
from streamsv.validation import Address

log = logging.getLogger(__name__)

_LAST_DELIVERY_SECONDS = 5


@dataclass(frozen=True)
class Worker:
    settings: Settings
    status: Status
    site: Site
    switchboard: Switchboard
    bus: Bus
    roll: Roll
    keeper: Keeper

    def problems(self) -> list[str]:
        """What keeps it from serving calls."""
        found = ["no broker" if not self.bus.connected else None, "no store" if self.keeper.failing else None]
        return [problem for problem in (*found, self.switchboard.refusal()) if problem]


def _allow_many_sockets(max_calls: int) -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(16 * max_calls + 4096, hard % 2**63)), hard))


@asynccontextmanager
async def _task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A TaskGroup that lets an InputError out as itself."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
    except* InputError as errors:
        raise errors.exceptions[0] from None


async def _gauge(running: Worker, outbox: Outbox) -> None:
    metrics.MAX_CALLS.set(running.settings.max_calls)
    while True:
        metrics.OUTBOX.set(len(outbox))
        metrics.BROKER_UP.set(running.bus.connected)
        metrics.STORE_UP.set(not running.keeper.failing)
        await asyncio.sleep(0.5)


@asynccontextmanager
async def worker(settings: Settings, passing: bool = False) -> AsyncIterator[Worker]:
    """Serve calls. On leaving, every call is ended and the broker gets a few seconds to take the last events.

    A `passing` worker embeds no broker, and leaves no outbox behind.
    """
    topics, broker = Topics(settings.topic_prefix), Broker.from_url(settings.mqtt) if settings.mqtt else None
    sources = find_sources(settings, tls := server_tls(settings))
    http = Address.parse(settings.http) if settings.http else None
    _allow_many_sockets(settings.max_calls)
    async with AsyncExitStack() as stack:

        async def listen(name: str, address: Address, server: AbstractAsyncContextManager[Address]) -> str:
            try:
                bound = await stack.enter_async_context(server)
            except OSError as error:
                raise InputError(f"{name} cannot listen on {address}: {error.strerror}") from error
            log.info("%s is listening on %s", name, bound)
            return str(bound)

        site = stack.enter_context(open_site(settings))
        warm_up(site.model)
        for_calls, for_upkeep = [await stack.enter_async_context(aclosing(Clerk(site, n))) for n in ("store", "upkeep")]
        consultant = stack.enter_context(closing(Consultant()))
        folder = Path(stack.enter_context(TemporaryDirectory())) if passing else settings.data
        outbox = stack.enter_context(closing(Outbox(folder)))
        if not (broker or passing):
            from streamsv.service.broker import embedded_broker

            broker = Broker(await stack.enter_async_context(embedded_broker(settings.broker_port)))
        bus, tasks = Bus(topics, outbox), await stack.enter_async_context(_task_group())
        switchboard = Switchboard(settings, for_calls, consultant, outbox, bus, topics, tasks)
        keeper = Keeper(for_upkeep, switchboard, outbox, None if passing else settings.retention_days)
        status = Status(outbox.worker, "online", site.model.id, [], None)
        running = Worker(
            settings, status, site, switchboard, bus, Roll(switchboard, bus, topics, status.worker), keeper
        )
        for source in sources:
            bound = await listen(source.name, source.address, source.serve(switchboard))
            status.sources.append(f"{source.name}={bound}")
        if http:
            from streamsv.service.http.server import http_server

            status.http = await listen("http", http, http_server(running, http, tls))
        gc.freeze()  # numba's many objects would otherwise make each full collection a pause in every call
        gc.set_threshold(2000)
        calls = tasks.create_task(switchboard.run())
        others = [tasks.create_task(job) for job in (keeper.run(), _gauge(running, outbox))]
        if broker:
            others.append(delivery := tasks.create_task(bus.run(broker, status)))
        yield running
        switchboard.stop()
        await calls
        if broker:
            bus.stop()
            await asyncio.wait([delivery], timeout=_LAST_DELIVERY_SECONDS)
        for task in others:
            task.cancel()
        if outbox and not passing:
            log.warning("%d events wait in the outbox for the next start", len(outbox))
