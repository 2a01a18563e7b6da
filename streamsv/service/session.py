"""One call's I/O: its requests through the store to the engine, and the engine's events through the store to the bus.

A session does one thing at a time. While it waits for the store or the large network, the call's audio and further
requests queue behind that, so each request begins at the very sample at which it came. An exception ends this call and
no other.
"""

import asyncio
import logging
import secrets
from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from streamsv.audio.stream import Format
from streamsv.bus.messages import BadRequest, CallView, EnrollRequest, Request
from streamsv.engine import messages
from streamsv.engine.engine import Engine
from streamsv.service.async_store import AsyncStore
from streamsv.service.publisher import EventPublisher
from streamsv.service.requests import CallRequests, Entry
from streamsv.service.threads import WorkerThread
from streamsv.site.site import EnrolledSpeaker, RequestContext
from streamsv.store.outcomes import OpenClaim, Outcome
from streamsv.verify.digits.text import draw_prompt, seconds_allowed
from streamsv.verify.outcomes import Decision, Reason, Verdict

log = logging.getLogger(__name__)

MAX_HELD_BYTES = 8_000_000
"""Audio that may wait for the store or for a second opinion."""
HANG_UPS = ("hangup", "new_stream")
"""Reasons for a call's end after which open requests are decided. After any other, they get an error."""

_NO_DIGITS = Verdict(Decision.ERROR, Reason.UNSUPPORTED, "the model knows no digits")


@dataclass(frozen=True)
class Resources:
    """What a worker's sessions share."""

    engine: Engine
    store: AsyncStore
    large_network_thread: WorkerThread
    tasks: asyncio.TaskGroup


class Submission(NamedTuple):
    """A request, and who sent it. With a `refusal`, it is only answered."""

    request: Request | BadRequest
    actor: str
    refusal: Verdict | None = None


class Ending(NamedTuple):
    """Why a call ends."""

    reason: str
    detail: str | None = None


@dataclass
class _Progress:
    """What the session keeps for a request beside its entry."""

    model: str
    claim: OpenClaim | None = None
    version: str | None = None
    """For an enrolment, the speaker's version in the store when it began."""
    record_id: str | None = None
    """The audit record that was written for it, or may have been, before it was answered."""
    digits: str | None = field(default=None, repr=False)
    deadline: asyncio.TimerHandle | None = None


class Session:
    """Runs one call. Its events wait for `after`, which is the end of any earlier call with the same id."""

    def __init__(self, resources: Resources, publisher: EventPublisher, after: asyncio.Future[CallView] | None) -> None:
        self._resources = resources
        self._store = resources.store
        self._publisher = publisher
        self._after = after
        self.call = resources.engine.open()
        self.requests = CallRequests()
        self.ended: asyncio.Future[CallView] = asyncio.get_running_loop().create_future()
        """Gives the call's last view, once its `end` is in the outbox."""
        self._progress: dict[Entry, _Progress] = {}
        self._inputs: deque[messages.CallerAudio | messages.AgentAudio | Submission | Ending] = deque()
        self._events: deque[messages.Event] = deque()
        self._ending = Ending("internal_error")
        self._is_working = False
        self._n_held_bytes = 0

    def feed(self, data: bytes, agent_data: bytes, format: Format, agent_format: Format) -> bool:
        """Pass on the audio of both sides. Returns False if too much is waiting already."""
        if not self._is_working:
            if agent_data:
                self.call.feed_agent(agent_data, agent_format)
            self.call.feed(data, format)
            return True
        self._n_held_bytes += len(data) + len(agent_data)
        if self._n_held_bytes > MAX_HELD_BYTES:
            return False
        if agent_data:
            self._inputs.append(messages.AgentAudio(agent_data, agent_format))
        self._inputs.append(messages.CallerAudio(data, format))
        return True

    def submit(self, item: Submission | Ending) -> None:
        """Queue a request or the call's end, after the audio so far."""
        self._inputs.append(item)
        self._wake()

    def take_events(self, events: list[messages.Event]) -> None:
        """Queue what a tick of the engine gave."""
        self._events += events
        self._wake()

    def note_erasure(self, speaker: str, enrolled_at: float) -> None:
        """Revoke and answer at once whatever rests on a voiceprint that is gone."""
        self.requests.note_erasure(speaker, enrolled_at)
        self._publish_answers()

    def view(self) -> CallView:
        """Say how the call stands."""
        view = self._publisher.view(self.call.snapshot(), self.requests)
        if self.requests.entries and (latest := self._progress.get(self.requests.entries[-1])):
            view.digits = latest.digits
        return view

    def _wake(self) -> None:
        if not (self._is_working or self.ended.done()):
            self._is_working = True
            self._resources.tasks.create_task(self._work())

    async def _work(self) -> None:
        """Take everything that is queued. The engine's events come first, as they are about earlier audio."""
        if self._after:
            await asyncio.shield(self._after)
        try:
            while (self._events or self._inputs) and not self.ended.done():
                if self._events:
                    await self._handle(self._events.popleft())
                else:
                    await self._take_next_input()
                self._publish_answers()
        except Exception:
            log.exception("call %r failed", self._publisher.call)
            self._end(Ending("internal_error"))
        self._is_working = False
        self._n_held_bytes = 0

    async def _take_next_input(self) -> None:
        match item := self._inputs.popleft():
            case messages.CallerAudio(data, format):
                self.call.feed(data, format)
            case messages.AgentAudio(data, format):
                self.call.feed_agent(data, format)
            case Ending(reason) if reason in HANG_UPS:
                self._ending = item
                self.call.send(messages.HangUp())
            case _ if self._run_engine():  # What the audio before it has led to comes first.
                self._inputs.appendleft(item)
            case Ending():
                self._end(item)
            case Submission(request, actor, refusal) if refusal and not isinstance(request, BadRequest):
                self.requests.refuse(request, actor, refusal)
            case Submission(request, actor):
                entry = self.requests.submit(request, actor)
                self._publish_answers()
                if entry:
                    await self._start(entry)

    def _run_engine(self) -> bool:
        """Have the engine do this call's queued work now, and say whether that gave any event."""
        self._events += self._resources.engine.run(self.call)
        return bool(self._events)

    async def _start(self, entry: Entry) -> None:
        """Look a request's speaker up, and hand the request to the engine or answer it."""
        request = entry.request
        self._progress[entry] = _Progress(self._store.site.model.id)
        if isinstance(request, EnrollRequest):
            command: messages.Command | Verdict = await self._enrolment_command(entry, request)
        else:
            command = await self._claim_command(entry)
        claim = self._progress[entry].claim
        if isinstance(command, Verdict):
            self.requests.decide(entry, command)
        elif self.requests.start(entry, claim.enrolled_at if claim else None):
            if isinstance(command, messages.StartClaim):
                command = replace(command, attempt=entry.attempt or 0)
            self.call.send(command)
            self._set_deadline(entry, request.text)
            self._run_engine()

    async def _claim_command(self, entry: Entry) -> messages.StartClaim | Verdict:
        request = entry.request
        text = draw_prompt() if request.challenge else request.text
        found = await self._store.look_up(request.speaker, digits=bool(text))
        if isinstance(found, Verdict):
            return found
        scorer = found.voice.scorer
        if text and not scorer.model.digits:
            return _NO_DIGITS
        self._progress[entry].model = scorer.model.id
        return await self._open_claim(entry, found) or messages.StartClaim(
            entry.number, scorer, found.claimed, progress=request.progress, text=text, prompt=request.challenge
        )

    async def _enrolment_command(self, entry: Entry, request: EnrollRequest) -> messages.StartEnrolment | Verdict:
        site = self._store.site
        if (request.text or request.challenge) and not site.model.digits:
            return _NO_DIGITS
        basis = await self._store.enrolment_basis(request.speaker, request.consent)
        if isinstance(basis, Verdict):
            return basis
        if basis.enrolled and (refusal := await self._open_claim(entry, basis.enrolled)):
            return refusal
        self._progress[entry].version = basis.version
        return messages.StartEnrolment(
            request=entry.number,
            speaker=request.speaker,
            scorer=site.scorers.scorer,
            stored=basis.enrolled.voice if basis.enrolled else None,
            progress=request.progress,
            text=request.text,
            prompt_seed=secrets.randbits(128) if request.challenge else None,
        )

    async def _open_claim(self, entry: Entry, found: EnrolledSpeaker) -> Verdict | None:
        """Have a test of a voiceprint counted as a try in progress, or return its refusal."""
        claim = self._progress[entry].claim = found.new_claim()
        return await self._store.confirm(claim)

    def _set_deadline(self, entry: Entry, digits: str | None) -> None:
        """Limit the time for some digits. The engine counts only audio, of which a peer might send none."""
        progress = self._progress[entry]
        if progress.deadline:
            progress.deadline.cancel()
        if digits:
            stop = messages.StopDigits(entry.number)
            progress.deadline = asyncio.get_running_loop().call_later(seconds_allowed(digits), self.call.send, stop)

    async def _handle(self, event: messages.Event) -> None:
        match event:
            case messages.HandsetDecided():
                self._publisher.handset(event)
            case messages.WatchlistHit():
                self._publisher.watchlist(event)
                self._store.record(self._store.site.outcome_of_hit(event.match, self._publisher.call))
            case messages.EmbeddingWanted():
                self.call.send(await self._embed(event))
                self._run_engine()
            case messages.Ended(None):
                self._end(self._ending)
            case messages.Ended(fault):
                assert fault
                raise fault
            case _:
                await self._handle_for_request(self.requests.entries[event.request], event)

    async def _handle_for_request(self, entry: Entry, event: messages.Event) -> None:
        match event:
            case messages.Looked():
                self.requests.note_look(entry)
            case messages.Progressed() if not entry.verdict:
                self._publisher.progress(event, entry.request)
            case messages.Prompted(digits=digits) if not entry.verdict:
                self._progress[entry].digits = digits
                self._set_deadline(entry, digits)
                self._publisher.prompt(digits, entry.request)
            case messages.Decided(verdict=verdict) if verdict.decision is not Decision.ACCEPT:
                self.requests.decide(entry, verdict)
            case messages.Decided(verdict=verdict) if self.requests.note_pass(entry):
                progress = self._progress[entry]
                record = self._store.site.audit_record(self._context_of(entry), Decision.ACCEPT)
                progress.record_id = record.id
                self.requests.decide(entry, await self._store.confirm(Outcome(record, progress.claim)) or verdict)
            case messages.EnrolmentMade() if self.requests.note_pass(entry):
                self.requests.decide(entry, await self._save(entry, event))

    async def _embed(self, wanted: messages.EmbeddingWanted) -> messages.EmbeddingReady:
        """Ask the large network. With no answer, our own network decides alone, at its stricter threshold."""
        thread = self._resources.large_network_thread
        try:
            return messages.EmbeddingReady(await thread.run(lambda: wanted.model.large_network.embed(wanted.samples)))
        except TimeoutError:
            log.warning("no second opinion: the large network is more than %d s behind", thread.timeout)
        except Exception:
            log.exception("no second opinion: the large network failed")
        return messages.EmbeddingReady(None)

    async def _save(self, entry: Entry, made: messages.EnrolmentMade) -> Verdict:
        """Store a voiceprint, in such a way that it is announced even if this worker dies first."""
        assert isinstance(entry.request, EnrollRequest)
        progress = self._progress[entry]
        record = self._store.site.audit_record(self._context_of(entry), Decision.ENROLLED)
        announcement = self._publisher.draft(made.enrolment.verdict, entry, progress.model, self.requests)
        verdict = await self._store.save(made.enrolment, progress.version, record, entry.request.consent, announcement)
        if verdict.decision is Decision.ENROLLED:
            progress.record_id = record.id
        return verdict

    def _context_of(self, entry: Entry) -> RequestContext:
        action = "verify" if entry.is_claim else "enroll"
        return RequestContext(entry.actor, action, entry.request.speaker, self._publisher.call)

    def _publish_answers(self) -> None:
        """Publish the record's new answers, stop the work on their requests, and have the store take note."""
        for entry, verdict, is_failure in self.requests.take_answers():
            model = self._store.site.model.id
            if entry:
                progress = self._progress.setdefault(entry, _Progress(model))
                model = progress.model
                self._close_out(entry, progress, verdict, is_failure)
                if entry.attempt is not None and not verdict.speech_seconds:  # The engine did not make this one.
                    stats = self.call.stats
                    verdict = replace(verdict, speech_seconds=stats.speech_seconds, handset=stats.handset_name)
            self._publisher.decision(verdict, entry, model, self.requests)

    def _close_out(self, entry: Entry, progress: _Progress, verdict: Verdict, is_failure: bool) -> None:
        progress.digits = None
        self._set_deadline(entry, None)
        if verdict.decision is not Decision.ACCEPT:  # An `accept` is recorded already, and the engine goes on with it.
            self.call.send(messages.Cancel(entry.number))
            self._store.record_decision(
                self._context_of(entry), verdict, progress.claim, is_failure, progress.record_id
            )
        progress.record_id = None

    def _end(self, ending: Ending) -> None:
        """Answer what is open, and publish the call's last event."""
        self.call.end()
        verified = self.requests.end()
        try:
            self._publish_answers()
        except Exception:
            log.exception("a decision on call %r could not be published", self._publisher.call)
        self.ended.set_result(self._publisher.end(ending.reason, ending.detail, verified, self.requests))
