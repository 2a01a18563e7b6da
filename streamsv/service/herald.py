"""One call's events on their way to the bus."""

import logging
from typing import Any

import msgspec

from streamsv.bus.messages import (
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
from streamsv.engine.messages import HandsetDecided, Progressed, Recognised
from streamsv.plugin.interface import EventListener
from streamsv.service import metrics
from streamsv.service.bus import Bus
from streamsv.service.outbox import Outbox
from streamsv.verify.digits.decoder import seconds_allowed
from streamsv.verify.outcomes import Decision, Verdict

log = logging.getLogger(__name__)


class Herald:
    def __init__(self, call: str, topics: Topics, outbox: Outbox, bus: Bus, watcher: EventListener | None) -> None:
        self.call, self._topics, self._outbox, self._bus, self._watcher = call, topics, outbox, bus, watcher
        self.worker, self._seq = outbox.worker, 0
        self.last: DecisionEvent | None = None
        self._accepts: dict[Request | None, list[int]] = {}

    def handset(self, handset: HandsetDecided) -> None:
        self._post(HandsetEvent(**self._stamp(), **rounded(handset)))

    def progress(self, progress: Progressed, request: Request) -> None:
        event = ProgressEvent(
            **self._stamp(0),
            claim_id=request.claim_id,
            speaker=request.speaker,
            score=progress.score and round(progress.score, 3),
            percent=progress.percent,
            speech_seconds=round(progress.speech_seconds, 3),
        )
        self._bus.send_if_connected(self._topics.call(self.call, event.kind), self._shown(event))

    def prompt(self, digits: str, request: Request) -> None:
        event = PromptEvent(
            **self._stamp(),
            claim_id=request.claim_id,
            speaker=request.speaker,
            digits=digits,
            seconds=seconds_allowed(digits),
        )
        self._post(event)

    def watchlist(self, recognised: Recognised) -> None:
        (entry, score), seconds = recognised.hit, round(recognised.speech_seconds, 3)
        self._post(WatchlistEvent(**self._stamp(), entry=entry, score=round(score, 3), speech_seconds=seconds))
        metrics.WATCHLIST_HITS.inc()

    def decision(self, verdict: Verdict, request: Request | None, model: str) -> bool:
        """False for a `revoked` whose `accept` was never given, which is dropped."""
        if verdict.decision is Decision.REVOKED and not self._accepts.get(request):
            return False
        metrics.DECISIONS.labels(verdict.decision).inc()
        self.last = decision_event(self._stamp(), verdict, request, model)
        number = self._post(self.last)
        if verdict.decision is Decision.ACCEPT:
            self._accepts.setdefault(request, []).append(number)
        elif verdict.decision is Decision.REVOKED:
            self._outbox.withdraw(self._accepts[request].pop())
        # An accept delivered after a crash must not be the call's last word.
        farewell = EndEvent(**self._stamp(), reason="worker_lost", detail=None, decision=verdict.decision)
        self._outbox.set_farewell(self._topics.call(self.call, "end"), msgspec.json.encode(farewell))
        return True

    def end(self, reason: str, detail: str | None) -> None:
        self._post(
            EndEvent(**self._stamp(), reason=reason, detail=detail, decision=self.last.decision if self.last else None)
        )
        self._outbox.set_farewell(self._topics.call(self.call, "end"), None)
        metrics.ENDS.labels(reason).inc()

    def _stamp(self, ahead: int = 1) -> dict[str, Any]:
        return stamp(self.call, self._seq + ahead, self.worker)

    def _post(self, event: Event) -> int:
        self._seq += 1
        return self._outbox.put(self._topics.call(self.call, event.kind), self._shown(event))

    def _shown(self, event: Event) -> bytes:
        payload = msgspec.json.encode(event)
        if self._watcher:
            try:
                self._watcher(event.kind, payload)
            except Exception:
                log.exception("a source failed")
        return payload
