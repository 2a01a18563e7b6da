"""The site's store, on a thread of its own, so that audio never waits for the database."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from streamsv.errors import InputError
from streamsv.service.site import Site
from streamsv.verify.outcomes import Decision, Reason, Verdict

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

_PATIENCE_SECONDS = 10
_REFRESH_SECONDS = 2
UNAVAILABLE = Verdict(Decision.ERROR, Reason.STORE_UNAVAILABLE, "the store failed; the worker's log says why")


class Clerk:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._thread = ThreadPoolExecutor(1, "store")
        self.failing = False

    async def ask(self, work: Callable[[], Answer]) -> Answer | Verdict:
        """What `work` returns, or UNAVAILABLE. Work that has begun is waited for, so a write is never in doubt."""
        job = self._thread.submit(work)
        answer = asyncio.wrap_future(job)
        await asyncio.wait([answer], timeout=_PATIENCE_SECONDS)
        if job.cancel():
            log.error("the store is more than %d s behind", _PATIENCE_SECONDS)
            return UNAVAILABLE
        try:
            return await answer
        except Exception as error:
            log.error("%s", error, exc_info=not isinstance(error, InputError))
            return UNAVAILABLE

    async def keep_fresh(self) -> None:
        """Take other processes' enrolments and deletions into the cohort, and see whether the store answers."""
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            self.failing = await self.ask(self.site.refresh) is UNAVAILABLE

    def close(self) -> None:
        self._thread.shutdown()
