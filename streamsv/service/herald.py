"""One call's events on their way to the bus."""

from typing import Any

import msgspec

from streamsv.engine.events import HandsetDecided, Progressed
from streamsv.engine.recital import seconds_allowed
from streamsv.service.bus import Bus
from streamsv.service.messages import (
    EndEvent,
    HandsetEvent,
    ProgressEvent,
    PromptEvent,
    Request,
    Topics,
    decision_event,
    rounded,
    stamp,
)
from streamsv.service.outbox import Outbox
from streamsv.verify.outcomes import Decision, Verdict


class Herald:
    def __init__(self, call: str, topics: Topics, outbox: Outbox, bus: Bus) -> None:
        self._call, self._topics, self._outbox, self._bus = call, topics, outbox, bus
        self._seq = 0
        self._last: Decision | None = None
        self._accepts: dict[Request | None, int] = {}

    def handset(self, handset: HandsetDecided) -> None:
        self._post("handset", HandsetEvent(**self._stamp(), **rounded(handset)))

    def progress(self, progress: Progressed, request: Request) -> None:
        event = ProgressEvent(
            **self._stamp(0),
            claim_id=request.claim_id,
            speaker=request.speaker,
            score=progress.score and round(progress.score, 3),
            percent=progress.percent,
            speech_seconds=round(progress.speech_seconds, 3),
        )
        self._bus.send_if_connected(self._topics.call(self._call, "progress"), msgspec.json.encode(event))

    def prompt(self, digits: str, request: Request) -> None:
        event = PromptEvent(
            **self._stamp(),
            claim_id=request.claim_id,
            speaker=request.speaker,
            digits=digits,
            seconds=seconds_allowed(digits),
        )
        self._post("prompt", event)

    def decision(self, verdict: Verdict, request: Request | None, model: str) -> None:
        number = self._post("decision", decision_event(self._stamp(), verdict, request, model))
        self._last = verdict.decision
        if verdict.decision is Decision.ACCEPT:
            self._accepts[request] = number
        elif verdict.decision is Decision.REVOKED and request in self._accepts:
            self._outbox.withdraw(self._accepts.pop(request))
        # An accept delivered after a crash must not be the call's last word.
        farewell = EndEvent(**self._stamp(), reason="worker_lost", detail=None, decision=self._last)
        self._outbox.set_farewell(self._topics.call(self._call, "end"), msgspec.json.encode(farewell))

    def end(self, reason: str, detail: str | None) -> None:
        self._post("end", EndEvent(**self._stamp(), reason=reason, detail=detail, decision=self._last))
        self._outbox.set_farewell(self._topics.call(self._call, "end"), None)

    def _stamp(self, ahead: int = 1) -> dict[str, Any]:
        return stamp(self._call, self._seq + ahead, self._outbox.worker)

    def _post(self, kind: str, event: msgspec.Struct) -> int:
        self._seq += 1
        return self._outbox.put(self._topics.call(self._call, kind), msgspec.json.encode(event))
