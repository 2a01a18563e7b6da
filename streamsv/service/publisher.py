"""One call's events on their way to the bus: numbered, shown to the call's source, and put in the outbox."""

import logging
import time
from dataclasses import replace
from typing import Any

import msgspec

from streamsv.bus.messages import (
    CallView,
    DecisionEvent,
    EndEvent,
    Event,
    HandsetEvent,
    ProgressEvent,
    PromptEvent,
    Request,
    WatchlistEvent,
    decision_event,
    rounded,
    stamp,
)
from streamsv.bus.topics import Topics
from streamsv.engine.messages import CallSnapshot, HandsetDecided, Progressed, WatchlistHit
from streamsv.plugin.interface import EventListener
from streamsv.service import metrics
from streamsv.service.outbox import Outbox
from streamsv.service.requests import CallRequests, Entry
from streamsv.verify.digits.text import seconds_allowed
from streamsv.verify.outcomes import Decision, Verdict

log = logging.getLogger(__name__)

_DECISION_FIELDS = ("speaker", "claim_id", "score", "decision", "reason", "detail", "challenge")


class EventPublisher:
    """Publishes one call's events. `listener` is the source's, and sees each of them at once."""

    def __init__(self, call: str, source: str, topics: Topics, outbox: Outbox, listener: EventListener | None) -> None:
        self.call = call
        self._source = source
        self._topics = topics
        self._outbox = outbox
        self._listener = listener
        self._began = time.monotonic()
        self._seq = 0
        self._last_known = CallSnapshot(speech_seconds=0)
        """What the events have told of the call."""
        self._last_decision: DecisionEvent | None = None
        self._shown_decision: DecisionEvent | None = None
        self._accepts: dict[Entry, int] = {}
        """The number in the outbox of each `accept`."""

    def handset(self, handset: HandsetDecided) -> None:
        self._last_known.handset = handset.handset
        self._last_known.jensen = handset.jensen
        self._post(HandsetEvent(**self._stamp(), **rounded(handset)))

    def progress(self, progress: Progressed, request: Request) -> None:
        """Publish with QoS 0. It has the `seq` of the event before it."""
        event = ProgressEvent(
            **self._stamp(ahead=0),
            claim_id=request.claim_id,
            speaker=request.speaker,
            score=progress.score and round(progress.score, 3),
            percent=progress.percent,
            speech_seconds=round(progress.speech_seconds, 3),
        )
        self._outbox.put_transient(self._topics.call(self.call, event.kind), self._show(event))

    def prompt(self, digits: str, request: Request) -> None:
        event = PromptEvent(
            **self._stamp(),
            claim_id=request.claim_id,
            speaker=request.speaker,
            digits=digits,
            seconds=seconds_allowed(digits),
        )
        self._post(event)

    def watchlist(self, hit: WatchlistHit) -> None:
        event = WatchlistEvent(
            **self._stamp(),
            entry=hit.match.entry,
            score=round(hit.match.score, 3),
            speech_seconds=round(hit.speech_seconds, 3),
        )
        self._post(event)
        self._last_known.watchlist = hit.match.entry
        metrics.WATCHLIST_HITS.inc()

    def decision(self, verdict: Verdict, entry: Entry | None, model: str, requests: CallRequests) -> None:
        """Publish a decision. A `revoked` takes its `accept` out of the outbox, if that is still there."""
        self._last_known.speech_seconds = max(self._last_known.speech_seconds, verdict.speech_seconds)
        metrics.DECISIONS.labels(verdict.decision).inc()
        self._last_decision = decision_event(self._stamp(), verdict, entry.request if entry else None, model)
        number = self._post(self._last_decision)
        has_failed_challenge = self._shown_decision and self._shown_decision.challenge == "failed"
        if not (has_failed_challenge and verdict.decision is Decision.REVOKED):
            self._shown_decision = self._last_decision  # A failed challenge is not hidden by what it revokes.
        if entry and verdict.decision is Decision.ACCEPT:
            self._accepts[entry] = number
        elif entry in self._accepts:
            self._outbox.remove([self._accepts.pop(entry)])
        self._leave_farewell(requests, ahead=1)

    def draft(self, verdict: Verdict, entry: Entry, model: str, requests: CallRequests) -> tuple[str, bytes]:
        """Return the topic and payload of a decision that may have to be sent after this worker is gone."""
        self._leave_farewell(requests, ahead=2)
        event = decision_event(self._stamp(), replace(verdict, score=None), entry.request, model)
        return self._topics.call(self.call, event.kind), msgspec.json.encode(event)

    def end(self, reason: str, detail: str | None, verified: str | None, requests: CallRequests) -> CallView:
        """Publish the call's last event, and return its last view, which has no score in it."""
        self._post(self._end_event(reason, detail, verified, requests, ahead=1))
        self._outbox.farewells.discard(self._topics.call(self.call, EndEvent.kind))
        metrics.ENDS.labels(reason).inc()
        return msgspec.structs.replace(self.view(self._last_known, requests), ended=reason, score=None)

    def view(self, snapshot: CallSnapshot, requests: CallRequests) -> CallView:
        """Say how the call stands. While the latest request is open, no earlier decision can pass for its answer."""
        view = CallView(
            **rounded(snapshot),
            call=self.call,
            worker=self._outbox.worker,
            source=self._source,
            seconds=round(time.monotonic() - self._began, 1),
            verified=requests.verified,
            requests=requests.views(),
        )
        if requests.entries and not requests.entries[-1].verdict:
            view.speaker = requests.entries[-1].request.speaker
            view.claim_id = requests.entries[-1].request.claim_id
        elif self._shown_decision:
            for name in _DECISION_FIELDS:
                setattr(view, name, getattr(self._shown_decision, name))
        return view

    def _leave_farewell(self, requests: CallRequests, ahead: int) -> None:
        """Have an `end` sent if this worker dies, so that an `accept` delivered afterwards is not the last word."""
        farewell = self._end_event("worker_lost", None, None, requests, ahead)
        self._outbox.farewells.put(self._topics.call(self.call, farewell.kind), msgspec.json.encode(farewell))

    def _end_event(
        self, reason: str, detail: str | None, verified: str | None, requests: CallRequests, ahead: int
    ) -> EndEvent:
        return EndEvent(
            **self._stamp(ahead),
            reason=reason,
            detail=detail,
            decision=self._last_decision.decision if self._last_decision else None,
            verified=verified,
            requests=requests.views(),
        )

    def _stamp(self, ahead: int = 1) -> dict[str, Any]:
        return stamp(self.call, self._seq + ahead, self._outbox.worker)

    def _post(self, event: Event) -> int:
        self._seq += 1
        return self._outbox.put(self._topics.call(self.call, event.kind), self._show(event))

    def _show(self, event: Event) -> bytes:
        """Encode an event, and show it to the source."""
        payload = msgspec.json.encode(event)
        if self._listener:
            try:
                self._listener(event.kind, payload)
            except Exception:
                log.exception("a source failed")
        return payload
