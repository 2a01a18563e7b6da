"""Keeping a worker in step with what others do to the store, and purging what has gone unused."""

import asyncio
import logging
import time
from functools import partial

from streamsv.service.clerk import UNAVAILABLE, Clerk
from streamsv.service.outbox import Outbox
from streamsv.service.switchboard import Switchboard
from streamsv.verify.outcomes import Verdict

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 1
_PURGE_SECONDS = 3600


class Keeper:
    def __init__(self, clerk: Clerk, switchboard: Switchboard, outbox: Outbox, retention_days: float | None) -> None:
        self._clerk, self._site, self._switchboard, self._outbox = clerk, clerk.site, switchboard, outbox
        self._retention_days, self._purge_due = retention_days, 0.0
        self._erasures = -1
        self.failing = False

    async def run(self) -> None:
        while True:
            standards = self._site.standards
            self.failing = await self._clerk.ask(standards.refresh) is UNAVAILABLE
            if not self.failing and (erasures := standards.changes.erasures) != self._erasures and await self._forget():
                self._erasures = erasures
            if not self.failing:
                await self._purge_a_little()
            await asyncio.sleep(_RETRY_SECONDS if self.failing else _POLL_SECONDS)

    async def _purge_a_little(self) -> None:
        if self._retention_days and time.monotonic() >= self._purge_due:
            steps = self._site.store.purge(self._retention_days, "retention")
            if (n_erased := await self._clerk.ask(partial(next, steps, None))) is None or n_erased is UNAVAILABLE:
                self._purge_due = time.monotonic() + _PURGE_SECONDS
            elif n_erased:
                log.info("purged %s voiceprints that were unused for %g days", n_erased, self._retention_days)

    async def _forget(self) -> bool:
        """Drop whatever rests on a voiceprint that is gone. False if that must be tried again."""
        claims = [(s.casework, speaker) for s in self._switchboard.sessions.values() for speaker in s.casework.tested]
        queued = self._outbox.speakers()
        names = queued | {speaker.id for _, speaker in claims}
        times = await self._clerk.ask(partial(self._site.store.speakers.enrolment_times, names))
        if isinstance(times, Verdict):
            return False
        for casework, speaker in claims:
            if times.get(speaker.id) != speaker.enrolled_at:
                casework.erased(speaker)
        return self._outbox.redact(queued - times.keys())
