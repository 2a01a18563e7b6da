"""The site's store, on a thread of its own, so that audio never waits for the database."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from streamsv.errors import InputError
from streamsv.service.site import Site
from streamsv.service.threads import Answer, in_time
from streamsv.verify.outcomes import Decision, Reason, Verdict

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 10
_REFRESH_SECONDS = 2
UNAVAILABLE = Verdict(Decision.ERROR, Reason.STORE_UNAVAILABLE, "the store failed; the worker's log says why")


class Clerk:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._thread = ThreadPoolExecutor(1, "store")
        self.failing = False

    async def ask(self, work: Callable[[], Answer]) -> Answer | Verdict:
        """What `work` returns, or UNAVAILABLE."""
        try:
            return await in_time(self._thread, work, _PATIENCE_SECONDS)
        except TimeoutError:
            log.error("the store is more than %d s behind", _PATIENCE_SECONDS)
            return UNAVAILABLE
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
