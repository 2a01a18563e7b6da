"""One live call, between its source, the store, the engine and the bus."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from streamsv.audio.stream import Format
from streamsv.bus.messages import BadRequest, CallView, ClaimRequest, EnrollRequest, Request, claim_in, rounded
from streamsv.engine.engine import Engine
from streamsv.engine.enrolling import Enrolling
from streamsv.engine.events import Decided, Ended, EnrolmentHeard, Event, HandsetDecided, Progressed, Prompted
from streamsv.engine.recital import seconds_allowed
from streamsv.service.clerk import Clerk
from streamsv.service.herald import Herald
from streamsv.service.lane import Lane
from streamsv.verify.outcomes import Decision, Reason, Verdict
from streamsv.verify.text import draw_prompt

log = logging.getLogger(__name__)

MAX_REQUESTS = 5
"""Different claims and enrolments on one call."""
MAX_HELD_BYTES = 8_000_000
"""Audio that may wait for the store's answer to a request, or for a second opinion."""

_MAX_REFUSALS = 10  # further requests get no answer at all
_TOO_MANY = Verdict(Decision.ERROR, Reason.TOO_MANY_REQUESTS, f"a call takes {MAX_REQUESTS} requests at most")
_NO_DIGITS = Verdict(Decision.ERROR, Reason.UNSUPPORTED, "the model knows no digits")


@dataclass(frozen=True, repr=False)
class _Ticket:
    request: Request | None
    model: str
    revision: str | None = None
    tested: bool = True
    """False for an answer that needed no listening, which is no failure of the speaker's."""


@dataclass(frozen=True)
class Office:
    """What a worker's sessions share."""

    engine: Engine
    clerk: Clerk
    tasks: asyncio.TaskGroup
    hurry: Callable[[], None]
    """Have the engine take a turn now."""
    forget: Callable[["Session"], None]


class Session:
    """The `plugin.Line` of a call. Audio waits behind a request's look-up, and events behind a voiceprint's storing."""

    def __init__(
        self, office: Office, herald: Herald, source: str, on_end: Callable[[], None], earlier: "Session | None"
    ) -> None:
        """`earlier` had the same id, and is still ending."""
        self._office, self._clerk, self._herald, self._source = office, office.clerk, herald, source
        self.id, self._on_end = herald.call, on_end
        self._call, self._model = office.engine.open(owner=self), office.engine.model.id
        self._inbound, self._outbound = Lane(office.tasks), Lane(office.tasks)
        self._heard: list[bytes] = []
        self._format = Format()
        self._in_doubt: list[Request | BadRequest] | None = None
        self._held_bytes = self._n_requests = self._n_refusals = 0
        self._latest: dict[type, Request] = {}
        self._deadlines: dict[type, asyncio.TimerHandle] = {}
        self._claimed: str | None = None
        self._attempts: Counter[str] = Counter()
        self._asked: Request | None = None
        self._digits: str | None = None
        self._gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.ending: tuple[str, str | None] | None = None
        self._began = self.last_heard = time.monotonic()
        if earlier:
            self._outbound.then(lambda: earlier._gone)
            for request in earlier._in_doubt or []:
                self.request(request)

    def feed(self, data: bytes, format: Format) -> None:
        if not self.ending:
            if format is not self._format:
                self.flush(self.last_heard)
                self._format = format
            self._heard.append(data)

    def flush(self, now: float) -> None:
        """Pass on the audio that has come, in one piece."""
        if not self._heard:
            return
        if self._in_doubt is not None:
            self._settle_doubt()
        data, self.last_heard = b"".join(self._heard), now
        self._heard.clear()
        if not (self._inbound.busy or self._call.waiting):
            self._held_bytes = 0
            self._call.feed(data, self._format)
        elif self._held_bytes + len(data) > MAX_HELD_BYTES:
            self.cut_off("overloaded")
        else:
            self._held_bytes += len(data)
            self._inbound.then(partial(self._call.feed, data, self._format))

    def claim(self, metadata: Mapping[str, Any]) -> None:
        if request := claim_in(metadata):
            self.request(request)

    def doubt(self) -> None:
        self.flush(time.monotonic())
        self._in_doubt = self._in_doubt or []

    def close(self, reason: str = "hangup", detail: str | None = None) -> None:
        self.flush(self.last_heard)
        if not self.ending:
            if reason != "new_stream":
                self._settle_doubt()
            self.ending = reason, detail
            self._inbound.then(self._call.hang_up if reason in ("hangup", "new_stream") else self._call.interrupt)

    def cut_off(self, reason: str) -> None:
        """End the call from our side."""
        if not self.ending:
            self.close(reason)
            try:
                self._on_end()
            except Exception:
                log.exception("a source failed")

    def request(self, request: Request | BadRequest) -> None:
        self.flush(time.monotonic())
        if self.ending:
            return
        if self._in_doubt is None:
            self._take(request)
        elif len(self._in_doubt) < MAX_REQUESTS + _MAX_REFUSALS:
            self._in_doubt.append(request)

    def view(self) -> CallView:
        view = CallView(
            **rounded(self._call.glance()),
            call=self.id,
            worker=self._herald.worker,
            source=self._source,
            seconds=round(time.monotonic() - self._began, 1),
            speaker=self._asked.speaker if self._asked else None,
        )
        if view.threshold is not None or view.percent is not None:
            view.digits = self._digits
        elif last := self._herald.last:
            view.speaker, view.score = last.speaker, last.score
            view.decision, view.reason, view.detail = last.decision, last.reason, last.detail
        return view

    def _settle_doubt(self) -> None:
        waiting, self._in_doubt = self._in_doubt or [], None
        for request in waiting:
            self._take(request)

    def _take(self, request: Request | BadRequest) -> None:
        if isinstance(request, BadRequest):
            self._refuse(Verdict(Decision.ERROR, Reason.BAD_REQUEST, request.detail), None)
        elif request == self._latest.get(type(request)):
            return
        elif self._n_requests >= MAX_REQUESTS:
            self._refuse(_TOO_MANY, request)
        else:
            self._n_requests += 1
            self._latest[type(request)] = self._asked = request
            self._digits = None
            if isinstance(request, ClaimRequest):
                self._inbound.then(partial(self._claim, request))
            else:
                self._inbound.then(partial(self._enrol, request))

    def handle(self, event: Event) -> None:
        self._outbound.then(partial(self._publish, event))

    def _refuse(self, verdict: Verdict, request: Request | None) -> None:
        self._n_refusals += 1
        if self._n_refusals <= _MAX_REFUSALS:
            if isinstance(request, ClaimRequest):
                self._inbound.then(partial(self._withdraw_for, request))
            self._inbound.then(partial(self._answer, verdict, request))

    def _answer(self, verdict: Verdict, request: Request | None) -> None:
        """A decision that needs no listening still takes its turn among the call's events."""
        self._call.answer(_Ticket(request, self._model, tested=False), verdict)

    def _withdraw_for(self, request: ClaimRequest) -> None:
        self._call.withdraw_claims(revoke=request.speaker != self._claimed)
        self._claimed = request.speaker

    async def _claim(self, request: ClaimRequest) -> None:
        self._withdraw_for(request)
        known = await self._clerk.ask(partial(self._clerk.site.for_claim, request.speaker))
        self._office.hurry()
        if isinstance(known, Verdict):
            return self._answer(known, request)
        scorer, attempt = known.scorer, self._attempts[request.speaker]
        if (text := draw_prompt() if request.challenge else request.text) and not scorer.model.digits:
            return self._answer(_NO_DIGITS, request)
        self._attempts[request.speaker] += 1
        ticket, claimed = _Ticket(request, scorer.model.id), scorer.claimed({request.speaker: known.voiceprint})
        self._set_deadline(ticket, request.text)
        return self._call.claim([ticket], scorer, claimed, attempt, request.progress, text, request.challenge)

    async def _enrol(self, request: EnrollRequest) -> None:
        site = self._clerk.site
        if (request.text or request.challenge) and not site.model.digits:
            return self._answer(_NO_DIGITS, request)
        found = await self._clerk.ask(partial(site.for_enrolment, request.speaker, request.consent))
        self._office.hurry()
        if isinstance(found, Verdict):
            return self._answer(found, request)
        known, revision = found
        ticket, draw = _Ticket(request, self._model, revision), draw_prompt if request.challenge else None
        self._set_deadline(ticket, request.text)
        return self._call.enrol(
            Enrolling(ticket, request.speaker, site.scorer, known, request.progress, request.text, draw)
        )

    def _set_deadline(self, ticket: _Ticket, digits: str | None) -> None:
        """The engine counts only audio, so a peer that sends none would keep a prompt good for ever."""
        if digits:
            if earlier := self._deadlines.get(kind := type(ticket.request)):
                earlier.cancel()
            stop = partial(self._call.stop_reciting, ticket)
            self._deadlines[kind] = asyncio.get_running_loop().call_later(seconds_allowed(digits), stop)

    def _publish(self, event: Event) -> Awaitable[None] | None:
        match event:
            case HandsetDecided():
                self._herald.handset(event)
            case Progressed(ticket=ticket):
                self._herald.progress(event, ticket.request)
            case Prompted(ticket, digits):
                self._herald.prompt(digits, ticket.request)
                self._digits = digits
                self._set_deadline(ticket, digits)
            case Decided(ticket, verdict):
                self._herald.decision(verdict, ticket.request, ticket.model)
                if ticket.tested:
                    count = partial(self._clerk.site.count, ticket.request.speaker, verdict)
                    self._office.tasks.create_task(self._clerk.ask(count))
            case EnrolmentHeard():
                return self._store(event)
            case Ended(fault):
                if fault:
                    log.error("a call failed in the engine", exc_info=fault)
                    self.cut_off("internal_error")
                    self.ending = "internal_error", None
                for deadline in self._deadlines.values():
                    deadline.cancel()
                assert self.ending
                self._herald.end(*self.ending)
                self._gone.set_result(None)
                self._office.forget(self)
        return None

    async def _store(self, heard: EnrolmentHeard) -> None:
        request, revision = heard.ticket.request, heard.ticket.revision
        keep = partial(self._clerk.site.keep, request.speaker, heard.enrolment, revision, request.consent)
        self._herald.decision(await self._clerk.ask(keep), request, self._model)
