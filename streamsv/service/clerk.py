"""The site's store, on a thread of its own, so that audio never waits for the database."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from streamsv.errors import InputError
from streamsv.service.threads import Answer, Helper
from streamsv.site.site import ERASED, Site
from streamsv.store.outcomes import Outcome
from streamsv.verify.outcomes import Decision, Reason, Verdict

log = logging.getLogger(__name__)

UNAVAILABLE = Verdict(Decision.ERROR, Reason.STORE_UNAVAILABLE, "the store failed; the worker's log says why")
_PATIENCE_SECONDS = 6
_BATCH = 1000


class Clerk:
    def __init__(self, site: Site, name: str) -> None:
        self.site = site
        self._helper = Helper(name, _PATIENCE_SECONDS)
        self._unrecorded: list[tuple[Outcome, asyncio.Future[Verdict | None]]] = []
        self._recording: asyncio.Task[None] | None = None

    async def ask(self, work: Callable[[], Answer]) -> Answer | Verdict:
        """What `work` returns, or UNAVAILABLE."""
        try:
            return await self._helper.do(work)
        except TimeoutError:
            log.error("the store is more than %d s behind", _PATIENCE_SECONDS)
            return UNAVAILABLE
        except Exception as error:
            log.error("%s", error, exc_info=not isinstance(error, InputError))
            return UNAVAILABLE

    def record(self, outcome: Outcome) -> asyncio.Future[Verdict | None]:
        """Outcomes are written many at a time. The future gives what must replace an `accept`, if anything must."""
        self._unrecorded.append((outcome, objection := asyncio.get_running_loop().create_future()))
        if not self._recording:
            self._recording = asyncio.create_task(self._record())
        return objection

    async def aclose(self) -> None:
        if self._recording:
            await self._recording
        self._helper.close()

    async def _record(self) -> None:
        while batch := self._unrecorded[:_BATCH]:
            del self._unrecorded[:_BATCH]
            stands = await self.ask(partial(self.site.store.outcomes.record, [outcome for outcome, _ in batch]))
            for n, (_, objection) in enumerate(batch):
                if not objection.done():
                    objection.set_result(stands if isinstance(stands, Verdict) else None if stands[n] else ERASED)
        self._recording = None
