"""Starting and stopping one worker: its store, its connection to the broker, its sources and any HTTP server."""

import asyncio
import gc
import logging
import ssl
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from streamsv.bus.broker import Broker
from streamsv.bus.messages import Status
from streamsv.bus.topics import Topics
from streamsv.engine.engine import Engine
from streamsv.engine.warm_up import warm_up
from streamsv.errors import InputError
from streamsv.service import metrics
from streamsv.service.async_store import AsyncStore
from streamsv.service.calls import CallManager
from streamsv.service.cluster import CallDirectory
from streamsv.service.mqtt import MqttConnection
from streamsv.service.outbox import Outbox
from streamsv.service.session import Resources
from streamsv.service.sources import find_sources, server_tls
from streamsv.service.store_sync import NO_KEY, NO_STORE, StoreSync
from streamsv.service.threads import WorkerThread
from streamsv.settings import Settings
from streamsv.site.site import Site, open_site
from streamsv.validation import Address

log = logging.getLogger(__name__)

_LAST_DELIVERY_SECONDS = 5
_LARGE_NETWORK_SECONDS = 30
_GAUGE_SECONDS = 0.5


@dataclass(frozen=True)
class Worker:
    """The parts of a running worker."""

    settings: Settings
    status: Status
    site: Site
    outbox: Outbox
    store: AsyncStore
    store_sync: StoreSync
    mqtt: MqttConnection
    calls: CallManager
    directory: CallDirectory

    def problems(self) -> list[str]:
        """List what keeps it from serving calls."""
        found = *self.mqtt.problems(), self.store_sync.problem, self.calls.refusal()
        return [problem for problem in found if problem]

    def update_gauges(self) -> None:
        """Set the metrics that are states, and not counts."""
        metrics.MAX_CALLS.set(self.settings.max_calls)
        metrics.OUTBOX.set(len(self.outbox))
        metrics.UNRECORDED.set(len(self.outbox.outcomes))
        metrics.BROKER_UP.set(not self.mqtt.problems())
        metrics.STORE_UP.set(self.store_sync.problem != NO_STORE)
        metrics.KEY_UP.set(self.store_sync.problem != NO_KEY)
        metrics.DAMAGED_ENTRIES.set(self.site.scorers.n_damaged_entries)


HttpServer = Callable[[Worker, Address, ssl.SSLContext | None], AbstractAsyncContextManager[Address]]
"""Serves a worker's API while its context is open, and gives the address that it has bound."""


@asynccontextmanager
async def worker(
    settings: Settings, http_server: HttpServer | None = None, *, create: bool = True, is_temporary: bool = False
) -> AsyncIterator[Worker]:
    """Serve calls. On leaving, every call is ended and the broker gets a few seconds to take the last events.

    A temporary worker embeds no broker, purges nothing and leaves no outbox. Without `create`, the store must exist.
    """
    broker = Broker.from_url(settings.mqtt) if settings.mqtt else None
    tls = server_tls(settings)
    sources = find_sources(settings, tls)
    http = Address.parse(settings.http) if settings.http else None
    _allow_many_sockets(settings.max_calls)

    async with AsyncExitStack() as stack:
        site = stack.enter_context(open_site(settings, create))
        warm_up(site.model)
        if not (broker or is_temporary):
            from streamsv.service.embedded_broker import embedded_broker  # amqtt is slow to import.

            broker = Broker.from_url(await stack.enter_async_context(embedded_broker(settings)))
        running, tasks = await _assemble(settings, site, is_temporary, stack)
        for source in sources:
            bound = await _listen(source.name, source.address, source.serve(running.calls), stack)
            running.status.sources.append(f"{source.name}={bound}")
        if http and http_server:
            running.status.http = await _listen("http", http, http_server(running, http, tls), stack)
        gc.freeze()  # numba's many objects would otherwise make each full collection a pause in every call.
        gc.set_threshold(2000)

        background = [
            tasks.create_task(job) for job in (running.store_sync.run(), running.outbox.run(), _gauge(running))
        ]
        ticking = tasks.create_task(running.calls.run())
        finishing = [tasks.create_task(running.store.run())]
        if broker:
            finishing.append(tasks.create_task(running.mqtt.run(broker)))
        yield running

        running.calls.stop()
        await ticking
        running.store.stop()
        running.mqtt.stop()
        await asyncio.wait(finishing, timeout=_LAST_DELIVERY_SECONDS)
        for task in (*finishing, *background):
            task.cancel()
        running.outbox.flush()
        if running.outbox and not is_temporary:
            log.warning("%d events wait in the outbox for the next start", len(running.outbox))


async def _assemble(
    settings: Settings, site: Site, is_temporary: bool, stack: AsyncExitStack
) -> tuple[Worker, asyncio.TaskGroup]:
    """Make a worker's parts, which `stack` closes, and the group for its tasks. None of them runs yet."""
    topics = Topics(settings.topic_prefix)
    folder = Path(stack.enter_context(TemporaryDirectory())) if is_temporary else settings.data
    outbox = stack.enter_context(closing(Outbox(folder)))
    store = stack.enter_context(closing(AsyncStore(site, outbox)))
    outbox.send_farewells()
    large_network_thread = stack.enter_context(closing(WorkerThread("opinion", _LARGE_NETWORK_SECONDS)))
    tasks = await stack.enter_async_context(_task_group())

    status = Status(outbox.worker, "online", site.model.id, sources=[], http=None)
    mqtt = MqttConnection(topics, outbox, status, session_seconds=settings.claim_seconds)
    resources = Resources(Engine(site.model, site.policy, site.scorers.watchlists), store, large_network_thread, tasks)
    calls = CallManager(settings, resources, outbox, mqtt, topics)
    retention_days = None if is_temporary else settings.retention_days
    store_sync = stack.enter_context(closing(StoreSync(site, calls, outbox, retention_days)))
    directory = CallDirectory(calls, mqtt, outbox, topics)
    return Worker(settings, status, site, outbox, store, store_sync, mqtt, calls, directory), tasks


async def _listen(
    name: str, address: Address, server: AbstractAsyncContextManager[Address], stack: AsyncExitStack
) -> str:
    """Start a server, and return the address that it has bound."""
    try:
        bound = await stack.enter_async_context(server)
    except OSError as error:
        raise InputError(f"{name} cannot listen on {address}: {error.strerror}") from error
    log.info("%s is listening on %s", name, bound)
    return str(bound)


def _allow_many_sockets(max_calls: int) -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(16 * max_calls + 4096, hard % 2**63)), hard))


@asynccontextmanager
async def _task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """Open a TaskGroup that lets an InputError out as itself."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
    except* InputError as errors:
        raise errors.exceptions[0] from None


async def _gauge(running: Worker) -> None:
    while True:
        running.update_gauges()
        await asyncio.sleep(_GAUGE_SECONDS)
