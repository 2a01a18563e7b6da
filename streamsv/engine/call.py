"""One call: its audio and requests, taken strictly in the order in which they were given."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamsv.audio.stream import Format
from streamsv.engine.audio_buffer import PCM, Feed
from streamsv.engine.enrolling import Enrolling
from streamsv.engine.extractor import OnlineExtractor
from streamsv.engine.inbox import Inbox
from streamsv.engine.messages import (
    Decided,
    Ended,
    EnrolmentHeard,
    Event,
    Glance,
    HandsetDecided,
    OpinionWanted,
    Progressed,
    Prompted,
    Recognised,
)
from streamsv.features.framing import Steps
from streamsv.handset.compensation import compensation_for
from streamsv.verify.digits.decision import RecitedTrial
from streamsv.verify.digits.decoder import DigitDecoder
from streamsv.verify.digits.models import DigitAlignment
from streamsv.verify.enrolment import Enrolment, add_to, enrol
from streamsv.verify.model import Model
from streamsv.verify.outcomes import Decision, Reason, Verdict
from streamsv.verify.scorer import ClaimedVoices, Policy, Scorer
from streamsv.verify.sequential import Trial, Verdicts
from streamsv.verify.statistics import DECISION_BLOCKS, CallStatistics, speech_of
from streamsv.verify.watchlist import Watchlist, WatchlistMatch


@dataclass(frozen=True, eq=False)
class _Claim:
    tickets: Sequence[Any]
    trial: Trial
    model: Model
    ear: OnlineExtractor
    progress: bool


class Call:
    """Made by `Engine.open`. The methods up to `interrupt` only queue their work; `Engine.tick` does it.

    Every block is heard for the first 20 s of speech, and while a request is open or the watch in doubt. Otherwise half
    are, in pairs, unless the call is `thorough`.
    """

    def __init__(
        self,
        model: Model,
        policy: Policy,
        watchlists: Callable[[], Sequence[Watchlist]],
        wake: Callable[["Call"], None],
        owner: Any,
        thorough: bool,
    ) -> None:
        self._policy, self._watchlists, self._wake, self._thorough = policy, watchlists, wake, thorough
        self.hit: WatchlistMatch | None = None
        self.owner = owner
        self._urgent: deque[Callable[[], None]] = deque()  # done before any further block
        self._feed = Feed()
        self._inbox = Inbox(self._feed, partial(wake, self))
        self._ear = OnlineExtractor(model, policy)
        self._ears = {model.extractor: self._ear}  # a voiceprint from another model needs that model's ear
        self._claims: list[_Claim] = []
        self._enrolling: Enrolling | None = None
        self._announced = self.waiting = self.ended = False
        self._n_unattended = 0
        self.events: list[Event] = []

    def feed(self, data: bytes, format: Format = PCM) -> None:
        self._inbox.put_audio(data, format)

    def feed_agent(self, data: bytes, format: Format = PCM) -> None:
        """Take the agent's side, before the caller's audio of the same moment. It is never scored."""
        self._inbox.put_agent_audio(data, format)

    def claim(
        self,
        tickets: Sequence[Any],
        scorer: Scorer,
        claimed: ClaimedVoices,
        attempt: int = 0,
        progress: bool = False,
        text: str | None = None,
        prompt: bool = False,
    ) -> None:
        """Test the caller against each of `claimed`, which has a ticket for each.

        With `text`, the caller's next words must be those digits; `prompt` has them announced.
        """
        self._inbox.put(partial(self._start_claim, tickets, scorer, claimed, attempt, progress, text, prompt))

    def recite(self, text: str) -> None:
        """Add to the evidence the digits that the caller is about to say."""
        recital = DigitDecoder(self._ear.model.require_digits(), text)
        self._inbox.put(partial(self._feed.recite, None, recital, self._ear, self.stats.alignments.append))

    def stop_reciting(self, ticket: Any) -> None:
        """Time is up for this request's digits."""
        self._inbox.put(partial(self._feed.stop_reciting, ticket))

    def answer(self, ticket: Any, verdict: Verdict) -> None:
        """Report a verdict that was reached elsewhere, in its turn among the call's events."""
        self._inbox.put(partial(self.events.append, Decided(ticket, verdict)))

    def withdraw_claims(
        self, revoke: bool, instead: Decision = Decision.INCONCLUSIVE, reason: Reason = Reason.REPLACED
    ) -> None:
        """Give undecided claims a decision `instead`, and with `revoke` take back any `accept`."""
        self._inbox.put(partial(self._withdraw_claims, revoke, instead, reason))

    def enrol(self, request: Enrolling) -> None:
        """Make a voiceprint once the call has had enough speech, or when it ends. It replaces an unfinished one."""
        self._inbox.put(partial(self._start_enrolment, request))

    def hang_up(self) -> None:
        """End the call, deciding what is open on the speech there was."""
        self._inbox.put(self._feed.close)
        self._inbox.put(self._finish)
        self._inbox.put(partial(self._end, None))

    def interrupt(self) -> None:
        """End the call after a fault or a shutdown: what is open becomes an `error`."""
        self._inbox.put(self.abort)

    @property
    def stats(self) -> CallStatistics:
        return self._ear.stats

    def glance(self) -> Glance:
        stats, handset, enrolling = self.stats, self._ear.handset_so_far(), self._enrolling
        names = self._ear.model.handsets.names.tolist()
        shares = dict(zip(names, handset.shares.round(3).tolist(), strict=True)) if handset else {}
        score, threshold = next((c.trial.standing() for c in self._claims if c.trial.undecided), (None, None))
        jensen = handset.jensen if handset else None
        percent = enrolling.percent(self._heard(enrolling)) if enrolling else None
        return Glance(
            stats.speech_seconds,
            stats.handset_name,
            shares,
            jensen,
            self._ear.phi,
            score,
            threshold,
            percent,
            self.hit.entry if self.hit else None,
        )

    def next_block(self) -> list[bytes]:
        """Work through the queue as far as the next block to be heard, and give its steps, if there is one."""
        while not (self.ended or self.waiting):
            if self._urgent:
                self._urgent.popleft()()
            elif block := self._feed.block():
                self._n_unattended = 0 if self._attentive() else self._n_unattended + 1
                if self._n_unattended % 4 in (0, 3):
                    return block
                for ear in self._ears.values():
                    ear.pass_over(block)
            elif not (self._feed.advance() or self._inbox.do_next()):
                break
        return []

    def hear(self, steps: Steps, rows: np.ndarray) -> None:
        """Take the block that `next_block` gave, with its features."""
        for watchlist in self._watchlists():
            self._ear_of(watchlist.model)
        for ear in self._ears.values():
            if block := ear.hear(steps, rows, attentive=not self._n_unattended):
                self._announce_handset()
                self._screen(ear)
                for claim in self._claims:
                    if claim.ear is ear:
                        self._report(claim, claim.trial.hear(ear.stats, block))
        if self._enrolling:
            self._advance_enrolment(self._enrolling)

    def abort(self, fault: Exception | None = None) -> None:
        for claim in self._claims:
            self._report(claim, claim.trial.abandon(Decision.ERROR, Reason.INTERRUPTED))
        self._drop_enrolment(Decision.ERROR, Reason.INTERRUPTED)
        self._end(fault)

    def _ask(self, model: Model, speech: np.ndarray, then: Callable[[np.ndarray | None], None]) -> None:
        """Wait for the large network, so that the call's events do not depend on how long that takes."""

        def wait() -> None:
            self.waiting = True
            self.events.append(OpinionWanted(lambda: model.large_network.embed(speech), reply))

        def reply(embedding: np.ndarray | None) -> None:
            self.waiting = False
            self._urgent.appendleft(partial(then, embedding))
            self._wake(self)

        self._urgent.append(wait)

    def _attentive(self) -> bool:
        open_request = self._enrolling is not None or any(c.trial.undecided or c.trial.wary for c in self._claims)
        is_early = any(ear.position < DECISION_BLOCKS for ear in self._ears.values())
        return self._thorough or is_early or open_request

    def _ear_of(self, model: Model) -> OnlineExtractor:
        if model.extractor not in self._ears:
            self._ears[model.extractor] = OnlineExtractor(model, self._policy)
        return self._ears[model.extractor]

    def _announce_handset(self, now: bool = False) -> None:
        stats = self.stats
        is_due = not self._announced and (now or not stats.may_be_echo)
        if is_due and (handset := stats.handset) and stats.handset_name:
            self._announced, compensation = True, compensation_for(self._policy.approach, handset)
            self.events.append(
                HandsetDecided(stats.handset_name, handset.jensen, handset.misfit, compensation, stats.speech_seconds)
            )

    def _screen(self, ear: OnlineExtractor, now: bool = False) -> None:
        if not self.hit and (watchlists := self._watchlists()) and (hit := ear.screen(watchlists, now)):
            self.hit = hit
            self.events.append(Recognised(hit, self.stats.speech_seconds))
            self._turn_away(hit)

    def _screen_now(self) -> None:
        for ear in self._ears.values():
            self._screen(ear, now=True)

    def _turn_away(self, hit: WatchlistMatch) -> None:
        self._withdraw_claims(True, Decision.REJECT, Reason.WATCHLIST, hit.detail)
        self._drop_enrolment(Decision.REJECT, Reason.WATCHLIST, hit.detail)

    def _start_claim(
        self,
        tickets: Sequence[Any],
        scorer: Scorer,
        claimed: ClaimedVoices,
        attempt: int,
        progress: bool,
        text: str | None,
        prompt: bool,
    ) -> None:
        ear = self._ear_of(scorer.model)
        ear.catch_up()
        trial = (RecitedTrial if text else Trial)(scorer, claimed, ear.stats, attempt)
        self._claims.append(claim := _Claim(tickets, trial, scorer.model, ear, progress))
        if self.hit:
            return self._turn_away(self.hit)
        self._report(claim, trial.start())
        if text and isinstance(trial, RecitedTrial) and trial.undecided:
            recital = DigitDecoder(scorer.model.require_digits(), text)
            self._feed.recite(tickets[0], recital, ear, partial(self._judge, claim, trial))
            if prompt:
                self.events.append(Prompted(tickets[0], text))

    def _judge(self, claim: _Claim, trial: RecitedTrial, alignment: DigitAlignment | None) -> None:
        self._screen_now()
        if trial.undecided:
            claim.ear.conclude()
            self._announce_handset(now=True)
            self._report(claim, trial.judge(alignment))

    def _withdraw_claims(self, revoke: bool, instead: Decision, reason: Reason, detail: str | None = None) -> None:
        for claim in self._claims:
            self._report(claim, claim.trial.abandon(instead, reason, detail))
            self._feed.stop_reciting(claim.tickets[0])
            if revoke:
                self._report(claim, claim.trial.revoke(reason, detail))

    def _report(self, claim: _Claim, verdicts: Verdicts) -> None:
        self.events += [Decided(claim.tickets[row], verdict) for row, verdict in verdicts]
        if claim.trial.over:
            self._claims = [other for other in self._claims if other is not claim]
        elif claim.trial.question is not None:
            self._ask(claim.model, claim.trial.question, lambda answer: self._report(claim, claim.trial.advise(answer)))
        elif claim.progress and claim.trial.undecided:
            self.events.append(Progressed(claim.tickets[0], claim.ear.stats.speech_seconds, claim.trial.standing()[0]))

    def _start_enrolment(self, request: Enrolling) -> None:
        self._drop_enrolment(Decision.ERROR, Reason.REPLACED)
        self._enrolling = request
        if self.hit:
            return self._turn_away(self.hit)
        self._take_digits(request, request.text or request.next_prompt(self._heard(request)))

    def _heard(self, request: Enrolling) -> list[CallStatistics]:
        """By our model, then by the one that can read the stored voiceprint."""
        return [self.stats, (self._ear_of(request.known.scorer.model) if request.known else self._ear).stats]

    def _take_digits(self, request: Enrolling, text: str | None) -> None:
        def then(alignment: DigitAlignment | None) -> None:
            if self._enrolling is request:
                request.note(alignment)
                self._take_digits(request, None if self._feed.closed else request.next_prompt(self._heard(request)))

        if text:
            self._feed.recite(
                request.ticket, DigitDecoder(request.scorer.model.require_digits(), text), self._ear, then
            )
            if request.draw:
                self.events.append(Prompted(request.ticket, text))
        self._advance_enrolment(request, now=bool(request.draw and not text))

    def _advance_enrolment(self, request: Enrolling, now: bool = False) -> None:
        if not now and (request.draw or request.done(self._heard(request)) < 1):
            if request.progress:
                percent = request.percent(self._heard(request))
                self.events.append(Progressed(request.ticket, self.stats.speech_seconds, percent=percent))
        elif self.stats.first:
            self._ask(request.scorer.model, speech_of(self.stats.first), partial(self._enrol, request))
        else:
            self._enrol(request, None)

    def _enrol(self, request: Enrolling, embedding: np.ndarray | None) -> None:
        self._screen_now()
        if self._enrolling is not request:
            return
        ours, judged = self._heard(request)
        embeddings = {} if embedding is None else {request.scorer.model.large_id: embedding}
        alignments = request.alignments or ([None] if request.draw else [])
        enrolment = enrol(
            request.scorer, request.speaker, [replace(ours, embeddings=embeddings, alignments=alignments)]
        )
        if request.known:
            enrolment = add_to(request.known, request.speaker, enrolment, [judged])
        self._enrolling = None
        self.events.append(EnrolmentHeard(request.ticket, enrolment))

    def _drop_enrolment(self, decision: Decision, reason: Reason, detail: str | None = None) -> None:
        if self._enrolling:
            verdict = Verdict(decision, reason, detail, speech_seconds=self.stats.speech_seconds)
            self.events.append(EnrolmentHeard(self._enrolling.ticket, Enrolment(verdict)))
            self._feed.stop_reciting(self._enrolling.ticket)
            self._enrolling = None

    def _finish(self) -> None:
        for ear in self._ears.values():
            ear.catch_up()
            ear.conclude()
        self._announce_handset(now=True)
        self._screen_now()
        for claim in self._claims:
            self._report(claim, claim.trial.finish())
        if self._enrolling:
            self._advance_enrolment(self._enrolling, now=True)

    def _end(self, fault: Exception | None) -> None:
        self.ended = True
        self._inbox.close()
        self._urgent.clear()
        self.events.append(Ended(fault))
