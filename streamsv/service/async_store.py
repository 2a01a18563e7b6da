"""The store as live calls use it: on a thread of its own, with writes made many at a time.

What was published and what is stored agree in the end. An outcome stays in the outbox's file until the store has it,
and so does the announcement of an enrolment until it is known whether that was stored.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from streamsv.errors import InputError
from streamsv.service.outbox import Outbox
from streamsv.service.threads import Result, WorkerThread
from streamsv.site.site import EnrolledSpeaker, EnrolmentBasis, RequestContext, Site
from streamsv.store.audit import Record
from streamsv.store.database import StoreError
from streamsv.store.outcomes import OpenClaim, Outcome
from streamsv.verify.enrolment import Enrolment
from streamsv.verify.outcomes import Decision, Reason, Verdict

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 6
UNAVAILABLE = Verdict(Decision.ERROR, Reason.STORE_UNAVAILABLE, "the store failed; the worker's log says why")

_COMMIT_SECONDS = 1  # An enrolment is not committed with less than this left of the time that it is waited for.
_PAUSE_SECONDS = 0.2  # After a failure, however much there is to write.
_RETRY_SECONDS = 1
_BATCH = 1000


class AsyncStore:
    """No method raises for the store's sake: a failure is a verdict of `error`. `run` must be running."""

    def __init__(self, site: Site, outbox: Outbox) -> None:
        self.site = site
        self._outbox = outbox
        self._thread = WorkerThread("store", TIMEOUT_SECONDS)
        self._unwritten: deque[tuple[OpenClaim | Outcome, asyncio.Future[Verdict | None] | None]] = deque()
        self._unwritten += [(msgspec.json.decode(data, type=Outcome), None) for data in outbox.outcomes.values()]
        self._has_work = asyncio.Event()
        self._is_stopping = False
        self._enrolments_in_doubt: list[str] = []
        for record_id in list(outbox.enrolments):  # The worker died while these were being stored.
            self._settle_enrolment(record_id, site.store.audit.has(record_id))

    async def look_up(self, speaker: str, digits: bool) -> EnrolledSpeaker | Verdict:
        """Do `Site.look_up`."""
        return await self._ask(partial(self.site.look_up, speaker, digits))

    async def enrolment_basis(self, speaker: str, consent: str | None) -> EnrolmentBasis | Verdict:
        """Do `Site.enrolment_basis`."""
        return await self._ask(partial(self.site.enrolment_basis, speaker, consent))

    async def confirm(self, item: OpenClaim | Outcome) -> Verdict | None:
        """Record a new claim or an `accept`. Returns None if it stands, or else the verdict that must replace it."""
        refusal: asyncio.Future[Verdict | None] = asyncio.get_running_loop().create_future()
        self._unwritten.append((item, refusal))
        self._has_work.set()
        return await refusal

    def record(self, outcome: Outcome) -> None:
        """Have an outcome written, however long the store is away."""
        self._outbox.outcomes.put(outcome.record.id, msgspec.json.encode(outcome))
        self._unwritten.append((outcome, None))
        self._has_work.set()

    def record_decision(
        self,
        context: RequestContext,
        verdict: Verdict,
        claim: OpenClaim | None,
        is_failure: bool,
        record_id: str | None,
    ) -> None:
        """Have a published decision written. With a `record_id`, it corrects that record if there is one."""
        record = self.site.audit_record(context, verdict.decision)
        self.record(Outcome(msgspec.structs.replace(record, id=record_id or record.id), claim, is_failure))

    async def save(
        self,
        enrolment: Enrolment,
        version: str | None,
        record: Record,
        consent: str | None,
        announcement: tuple[str, bytes],
    ) -> Verdict:
        """Do `Site.save`. If the voiceprint proves to be stored though that was never said, `announcement` is sent."""
        self._outbox.enrolments.put(record.id, msgspec.msgpack.encode(announcement))
        self._outbox.flush()
        deadline = time.monotonic() + TIMEOUT_SECONDS - _COMMIT_SECONDS
        verdict = await self._ask(partial(self.site.save, enrolment, version, record, consent, deadline))
        if verdict.reason is Reason.STORE_UNAVAILABLE:
            self._enrolments_in_doubt.append(record.id)
        else:
            self._outbox.enrolments.discard(record.id)
        return verdict

    async def run(self) -> None:
        """Write what is queued, until `stop`."""
        while not self._is_stopping:
            self._has_work.clear()
            if await self._write_all():
                await self._settle_enrolments()
            else:
                await asyncio.sleep(_PAUSE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS):
                    await self._has_work.wait()
        await self._write_all()

    def stop(self) -> None:
        """Let `run` return after one more try."""
        self._is_stopping = True
        self._has_work.set()

    def close(self) -> None:
        self._thread.close()

    async def _ask(self, work: Callable[[], Result]) -> Result | Verdict:
        try:
            return await self._thread.run(work)
        except TimeoutError:
            log.error("the store is more than %d s behind", TIMEOUT_SECONDS)
        except StoreError as error:
            log.error("%s", error)
        except InputError as error:  # One row is at fault.
            log.error("%s", error)
            return Verdict(Decision.ERROR, Reason.STORE_UNAVAILABLE, str(error))
        except Exception:
            log.exception("the store failed")
        return UNAVAILABLE

    async def _write_all(self) -> bool:
        """Write the queue in batches, and say whether that worked. If not, whoever waits for the store is told so."""
        while self._unwritten:
            batch = [self._unwritten.popleft() for _ in range(min(len(self._unwritten), _BATCH))]
            refusals = await self._ask(partial(self.site.store.outcomes.record, [item for item, _ in batch]))
            if isinstance(refusals, Verdict):
                batch += self._unwritten
                self._unwritten = deque((item, None) for item, waiter in batch if not waiter)
                for _, waiter in batch:
                    if waiter and not waiter.done():
                        waiter.set_result(refusals)
                return False
            for (item, waiter), refusal in zip(batch, refusals, strict=True):
                if waiter and not waiter.done():
                    waiter.set_result(refusal)
                elif isinstance(item, Outcome):
                    self._outbox.outcomes.discard(item.record.id)
        return True

    async def _settle_enrolments(self) -> None:
        """Find out what became of the writes that were given up. They were on this thread, so they are over."""
        while self._enrolments_in_doubt:
            was_stored = await self._ask(partial(self.site.store.audit.has, self._enrolments_in_doubt[0]))
            if isinstance(was_stored, Verdict):
                return
            self._settle_enrolment(self._enrolments_in_doubt.pop(0), was_stored)

    def _settle_enrolment(self, record_id: str, was_stored: bool) -> None:
        if was_stored:
            self._outbox.put(*msgspec.msgpack.decode(self._outbox.enrolments[record_id], type=tuple[str, bytes]))
        self._outbox.enrolments.discard(record_id)
