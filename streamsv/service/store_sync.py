"""Keeping a worker in step with what others do to the store, and doing the store's upkeep."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from streamsv.service.async_store import TIMEOUT_SECONDS
from streamsv.service.calls import CallManager
from streamsv.service.outbox import Outbox
from streamsv.service.threads import WorkerThread
from streamsv.site.site import Site
from streamsv.store.database import StoreError
from streamsv.store.scrub import scrub_keys
from streamsv.store.vault import Changes, MissingKeyError

log = logging.getLogger(__name__)

NO_STORE = "no store"
NO_KEY = "no key: the store's key is not in the key file or the setting `key`"

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 1
_KEY_SECONDS = 1
_SCRUB_SECONDS = 5
_PURGE_SECONDS = 3600
_UPKEEP_TIMEOUT_SECONDS = 120


class StoreSync:
    """Follows the store's counts of changes. Upkeep has a thread of its own, so that it holds up no revocation."""

    def __init__(self, site: Site, calls: CallManager, outbox: Outbox, retention_days: float | None) -> None:
        self._site = site
        self._calls = calls
        self._outbox = outbox
        self._retention_days = retention_days
        self._thread = WorkerThread("sync", TIMEOUT_SECONDS)
        self._upkeep_thread = WorkerThread("upkeep", _UPKEEP_TIMEOUT_SECONDS)
        self._n_erasures = -1
        self._n_redacted = -1
        self._purge_due = 0.0
        self._key_check_due = 0.0
        self.problem: str | None = None
        """NO_STORE or NO_KEY, while that is so."""

    async def run(self) -> None:
        """Go on until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow())
            tasks.create_task(self._repeat(self._redact_outbox, _POLL_SECONDS))
            tasks.create_task(self._repeat(self._purge, _RETRY_SECONDS))
            tasks.create_task(self._repeat(self._scrub, _SCRUB_SECONDS))

    def close(self) -> None:
        self._thread.close()
        self._upkeep_thread.close()

    async def _follow(self) -> None:
        """Take in erasures, new voices and the key, and report a problem once when it begins."""
        store = self._site.store
        while True:
            try:
                changes = await self._thread.run(store.vault.changes)
                if changes.erasures != self._n_erasures:
                    await self._revoke_erased()
                    self._n_erasures = changes.erasures
                await self._thread.run(partial(self._refresh, changes))
                if self.problem:
                    log.info("the store can be used again")
                self.problem = None
            except Exception as error:
                problem = NO_KEY if isinstance(error, MissingKeyError) else NO_STORE
                if problem != self.problem:
                    _log_failure(error)
                self.problem = problem
            await asyncio.sleep(_RETRY_SECONDS if self.problem == NO_STORE else _POLL_SECONDS)

    def _refresh(self, changes: Changes) -> None:
        self._site.scorers.refresh(changes)
        if self.problem or time.monotonic() >= self._key_check_due:
            self._key_check_due = time.monotonic() + _KEY_SECONDS
            self._site.store.vault.check_key()

    async def _revoke_erased(self) -> None:
        """Tell each call whose voiceprint is gone. One that is looked up from now on is checked by the store itself."""
        tested = [
            (session, entry.request.speaker, entry.enrolled_at)
            for session in self._calls.sessions.values()
            for entry in session.requests.entries
            if entry.enrolled_at is not None
        ]
        speakers = {speaker for _, speaker, _ in tested}
        times = await self._thread.run(partial(self._site.store.speakers.enrolment_times, speakers))
        for session, speaker, enrolled_at in tested:
            if times.get(speaker) != enrolled_at:
                session.note_erasure(speaker, enrolled_at)

    async def _repeat(self, job: Callable[[], Awaitable[None]], seconds: float) -> None:
        """Do a job again and again while the store answers."""
        while True:
            try:
                if self.problem != NO_STORE:
                    await job()
            except Exception as error:
                _log_failure(error)
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(seconds)

    async def _redact_outbox(self) -> None:
        """After an erasure, take the erased speakers' scores out of the outbox, a page at a time."""
        n_erasures = self._n_erasures
        if n_erasures == self._n_redacted:
            return
        for page in self._outbox.speakers_by_page():
            enrolled = await self._thread.run(partial(self._site.store.speakers.enrolment_times, {*page.values()}))
            self._outbox.redact([number for number, speaker in page.items() if speaker not in enrolled])
        if self._outbox.scrub():
            self._n_redacted = n_erasures

    async def _purge(self) -> None:
        if not self._retention_days or time.monotonic() < self._purge_due:
            return
        self._purge_due = time.monotonic() + _PURGE_SECONDS
        steps = self._site.store.purge(self._retention_days, "retention", is_automatic=True)
        while (n_erased := await self._upkeep_thread.run(partial(next, steps, None))) is not None:
            if n_erased:
                log.info("purged %s voiceprints that were unused for %g days", n_erased, self._retention_days)
            await asyncio.sleep(_POLL_SECONDS)

    async def _scrub(self) -> None:
        await self._upkeep_thread.run(partial(scrub_keys, self._site.store.database))


def _log_failure(error: Exception) -> None:
    if isinstance(error, TimeoutError):
        log.error("the store does not answer")
    else:
        log.error("%s", error, exc_info=None if isinstance(error, StoreError) else error)
