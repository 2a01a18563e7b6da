"""One call's requests: from the store to the engine, and from the engine's verdicts to the store and the bus."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from streamsv.bus.messages import BadRequest, ClaimRequest, EnrollRequest, Request
from streamsv.engine.call import Call
from streamsv.engine.enrolling import Enrolling
from streamsv.engine.messages import Decided, EnrolmentHeard, Event, HandsetDecided, Progressed, Prompted, Recognised
from streamsv.service.clerk import UNAVAILABLE, Clerk
from streamsv.service.herald import Herald
from streamsv.service.lane import Lane
from streamsv.site.site import Errand, outcome_of_hit
from streamsv.store.speakers import Speaker
from streamsv.verify.digits.decoder import seconds_allowed
from streamsv.verify.digits.text import draw_prompt
from streamsv.verify.outcomes import Decision, Reason, Verdict

MAX_REQUESTS = 5
"""Different claims and enrolments on one call."""
MAX_REFUSALS = 10
"""Further requests get no answer at all."""

_TOO_MANY = Verdict(Decision.ERROR, Reason.TOO_MANY_REQUESTS, f"a call takes {MAX_REQUESTS} requests at most")
_NO_DIGITS = Verdict(Decision.ERROR, Reason.UNSUPPORTED, "the model knows no digits")


@dataclass(frozen=True, repr=False)
class _Ticket:
    request: Request
    errand: Errand
    model: str
    tested: Speaker | None = None
    """None for an answer that needed no voiceprint, which is no failure of the speaker's."""


class Casework:
    """`inbound` is the lane to the engine, where audio waits behind a look-up. `hurry` has the engine turn now."""

    def __init__(self, call: Call, inbound: Lane, clerk: Clerk, herald: Herald, hurry: Callable[[], None]) -> None:
        self._call, self._inbound, self._clerk, self._herald, self._hurry = call, inbound, clerk, herald, hurry
        self._n_requests = self._n_refusals = 0
        self._latest: dict[type, Request] = {}
        self._deadlines: dict[type, asyncio.TimerHandle] = {}
        self._attempts: Counter[str] = Counter()
        self._claimed: str | None = None
        self.tested: list[Speaker] = []
        """The claimed speaker, as the store had them at each claim."""
        self.unanswered: Request | None = None
        """The latest request, until it has its decision."""
        self.digits: str | None = None

    def take(self, request: Request | BadRequest, actor: str) -> None:
        if isinstance(request, BadRequest):
            if self._may_refuse():
                verdict = Verdict(Decision.ERROR, Reason.BAD_REQUEST, request.detail)
                self._inbound.then(partial(self._call.answer, None, verdict))
            return
        if request == self._latest.get(type(request)):
            return
        errand = Errand(
            actor, "verify" if isinstance(request, ClaimRequest) else "enroll", request.speaker, self._herald.call
        )
        ticket = _Ticket(request, errand, self._clerk.site.model.id)
        if self._n_requests < MAX_REQUESTS:
            self._n_requests += 1
            self._latest[type(request)], self.unanswered, self.digits = request, request, None
            self._inbound.then(partial(self._claim if isinstance(request, ClaimRequest) else self._enrol, ticket))
        elif self._may_refuse():
            if isinstance(request, ClaimRequest):
                self._inbound.then(partial(self._withdraw_for, request))
            self._inbound.then(partial(self._call.answer, ticket, _TOO_MANY))

    def erased(self, speaker: Speaker) -> None:
        if speaker in self.tested:
            self.tested.clear()
            self._call.withdraw_claims(revoke=True, instead=Decision.NOT_ENROLLED, reason=Reason.ERASED)
            self._hurry()

    def publish(self, event: Event) -> Awaitable[None] | None:
        """An `accept` and an enrolment wait for the store, and the call's later events must wait for them."""
        match event:
            case HandsetDecided():
                self._herald.handset(event)
            case Progressed(ticket=ticket):
                self._herald.progress(event, ticket.request)
            case Prompted(ticket, digits):
                self._herald.prompt(digits, ticket.request)
                self.digits = digits
                self._set_deadline(ticket, digits)
            case Recognised(hit):
                self._herald.watchlist(event)
                self._clerk.record(outcome_of_hit(hit, self._herald.call))
            case Decided(None, verdict):
                self._herald.decision(verdict, None, self._clerk.site.model.id)
            case Decided(ticket, verdict) if verdict.decision is Decision.ACCEPT:
                return self._accept(ticket, verdict, self._clerk.record(ticket.errand.outcome(verdict, ticket.tested)))
            case Decided(ticket, verdict):
                if self._decide(ticket, verdict) and verdict is not UNAVAILABLE:
                    self._clerk.record(ticket.errand.outcome(verdict, ticket.tested))
            case EnrolmentHeard():
                return self._store(event)
        return None

    def close(self) -> None:
        for deadline in self._deadlines.values():
            deadline.cancel()

    def _may_refuse(self) -> bool:
        self._n_refusals += 1
        return self._n_refusals <= MAX_REFUSALS

    def _withdraw_for(self, request: Request) -> None:
        self._call.withdraw_claims(revoke=request.speaker != self._claimed)
        if request.speaker != self._claimed:
            self._claimed, self.tested = request.speaker, []

    async def _claim(self, ticket: _Ticket) -> None:
        self._withdraw_for(request := ticket.request)
        found = await self._clerk.ask(
            partial(self._clerk.site.for_claim, request.speaker, bool(request.challenge or request.text))
        )
        self._hurry()
        if isinstance(found, Verdict):
            return self._call.answer(ticket, found)
        scorer, attempt = found.known.scorer, self._attempts[request.speaker]
        if (text := draw_prompt() if request.challenge else request.text) and not scorer.model.digits:
            return self._call.answer(ticket, _NO_DIGITS)
        self._attempts[request.speaker] += 1
        self.tested.append(found.speaker)
        ticket = replace(ticket, model=scorer.model.id, tested=found.speaker)
        self._set_deadline(ticket, request.text)
        claimed = scorer.claimed({request.speaker: found.known.voiceprint})
        return self._call.claim([ticket], scorer, claimed, attempt, request.progress, text, request.challenge)

    async def _enrol(self, ticket: _Ticket) -> None:
        request, site = ticket.request, self._clerk.site
        assert isinstance(request, EnrollRequest)
        if (request.text or request.challenge) and not site.model.digits:
            return self._call.answer(ticket, _NO_DIGITS)
        found = await self._clerk.ask(partial(site.for_enrolment, request.speaker, request.consent))
        self._hurry()
        if isinstance(found, Verdict):
            return self._call.answer(ticket, found)
        tested, known = found or (None, None)
        ticket, draw = replace(ticket, tested=tested), draw_prompt if request.challenge else None
        self._set_deadline(ticket, request.text)
        return self._call.enrol(
            Enrolling(ticket, request.speaker, site.standards.scorer, known, request.progress, request.text, draw)
        )

    def _set_deadline(self, ticket: _Ticket, digits: str | None) -> None:
        """The engine counts only audio, so a peer that sends none would keep a prompt good for ever."""
        if digits:
            if earlier := self._deadlines.get(kind := type(ticket.request)):
                earlier.cancel()
            stop = partial(self._call.stop_reciting, ticket)
            self._deadlines[kind] = asyncio.get_running_loop().call_later(seconds_allowed(digits), stop)

    def _decide(self, ticket: _Ticket, verdict: Verdict) -> bool:
        if ticket.request is self.unanswered:
            self.unanswered = None
        return self._herald.decision(verdict, ticket.request, ticket.model)

    async def _accept(self, ticket: _Ticket, verdict: Verdict, objection: Awaitable[Verdict | None]) -> None:
        self._decide(ticket, await objection or verdict)
        self._hurry()

    async def _store(self, heard: EnrolmentHeard) -> None:
        ticket = heard.ticket
        keep = partial(self._clerk.site.keep, ticket.errand, heard.enrolment, ticket.tested, ticket.request.consent)
        self._decide(ticket, await self._clerk.ask(keep))
        self._hurry()
