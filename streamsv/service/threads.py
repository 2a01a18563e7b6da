"""A thread for slow work, which may also hang: nobody waits for it beyond a limit, not even the process's exit."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")


class WorkerThread:
    """Does jobs in the order given. Each is waited for `timeout` seconds at most."""

    def __init__(self, name: str, timeout: float) -> None:
        self.timeout = timeout
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._busy_since: float | None = None
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    async def run(self, work: Callable[[], Result]) -> Result:
        """Return what `work` does. Raises TimeoutError in time, or at once while one job has taken too long.

        Work that had begun by then may still take effect.
        """
        if (since := self._busy_since) and time.monotonic() - since > self.timeout:
            raise TimeoutError
        job: Future[Result] = Future()
        self._jobs.put((work, job))
        async with asyncio.timeout(self.timeout):
            return await asyncio.wrap_future(job)

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join(1)

    def _work(self) -> None:
        while queued := self._jobs.get():
            self._do(*queued)
            del queued  # It may hold a voiceprint.

    def _do(self, work: Callable[[], Result], job: Future[Result]) -> None:
        if job.set_running_or_notify_cancel():
            self._busy_since = time.monotonic()
            try:
                job.set_result(work())
            except Exception as error:
                job.set_exception(error)
            self._busy_since = None
