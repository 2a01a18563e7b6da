"""A serving process: its log and its signals, and for several workers, the parent that keeps them running."""

import asyncio
import logging
import multiprocessing
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack
from multiprocessing.process import BaseProcess
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import msgspec

from streamsv.errors import InputError
from streamsv.service.loop import run
from streamsv.settings import Settings

if TYPE_CHECKING:
    from streamsv.service.worker import HttpServer

log = logging.getLogger(__name__)

_LINES_A_SECOND = 20  # of one kind
_BAD_SETTINGS = 2  # a worker's exit code


class _Thinning(logging.Filter):
    """Keeps a flood of bad packets or requests from becoming a flood of lines in the log."""

    def __init__(self) -> None:
        self._second = 0
        self._counts = Counter[object]()

    def filter(self, record: logging.LogRecord) -> bool:
        if (second := int(time.monotonic())) != self._second:
            self._second = second
            self._counts.clear()
        self._counts[record.pathname, record.lineno] += 1
        return self._counts[record.pathname, record.lineno] <= _LINES_A_SECOND


def _start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger().handlers[0].addFilter(_Thinning())
    logging.getLogger("streamsv").setLevel(logging.INFO)


def _on_signals(callback: Callable[[int], None]) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: loop.call_soon_threadsafe(callback, received))


async def _work(settings: Settings, http_server: "HttpServer | None") -> None:
    """Run a worker in this process. SIGTERM drains it, and SIGINT ends its calls now."""
    from streamsv.service.worker import worker

    signalled = asyncio.Event()
    interrupted = asyncio.Event()

    def stop(number: int) -> None:
        signalled.set()
        if number == signal.SIGINT:
            interrupted.set()

    def orphaned(sentinel: int) -> None:
        asyncio.get_running_loop().remove_reader(sentinel)
        signalled.set()

    _on_signals(stop)
    if parent := multiprocessing.parent_process():
        asyncio.get_running_loop().add_reader(parent.sentinel, orphaned, parent.sentinel)
    async with worker(settings, http_server) as running:
        await signalled.wait()
        deadline = time.monotonic() + settings.drain_seconds
        if n_calls := running.calls.drain():
            log.info("stopping: %d calls have %g s to finish", n_calls, settings.drain_seconds)
        while running.calls.drain() and time.monotonic() < deadline and not interrupted.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.1)


def _child(settings: Settings, http_server: "HttpServer | None") -> None:
    _start_logging()
    try:
        run(_work(settings, http_server))
    except (InputError, OSError) as error:
        log.error("%s", error)
        sys.exit(_BAD_SETTINGS)


async def _supervise(settings: Settings, http_server: "HttpServer | None") -> None:
    """Run several workers. One that dies is started again, and one that cannot start at first stops them all."""
    from prometheus_client.multiprocess import mark_process_dead

    from streamsv.store.store import Store

    stopping = failed = False

    def start() -> BaseProcess:
        process = multiprocessing.get_context("spawn").Process(target=_child, args=[settings, http_server])
        process.start()
        log.info("started a worker, process %s", process.pid)
        return process

    def stop(number: int) -> None:
        nonlocal stopping
        stopping = True
        for process in workers:
            if process.pid and process.is_alive():
                os.kill(process.pid, number)

    Store(settings).close()  # one migration, before any worker waits for it
    async with AsyncExitStack() as stack:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(TemporaryDirectory())
        if not settings.mqtt:
            from streamsv.service.embedded_broker import embedded_broker

            url = await stack.enter_async_context(embedded_broker(settings))
            settings = msgspec.structs.replace(settings, mqtt=url)
        first = [start() for _ in range(settings.workers)]
        workers = list(first)
        _on_signals(stop)
        while workers:
            await asyncio.sleep(0.5)
            for dead in [process for process in workers if not process.is_alive()]:
                workers.remove(dead)
                mark_process_dead(dead.pid)
                if dead.exitcode == _BAD_SETTINGS and dead in first:
                    failed = True
                    stop(signal.SIGINT)
                elif not stopping:
                    log.warning("the worker in process %s stopped with code %s", dead.pid, dead.exitcode)
                    workers.append(start())
    if failed:
        raise InputError("a worker could not start; the log above says why")


def serve(settings: Settings, http_server: "HttpServer | None") -> None:
    """Take calls until a signal comes, in this process or in several."""
    if settings.workers > 1 and sys.platform != "linux":
        raise InputError("only Linux shares a port's calls among several workers")
    _start_logging()
    run((_supervise if settings.workers > 1 else _work)(settings, http_server))
