"""Requests that came before their call. In a cluster every worker holds them, and all but one wait in vain."""

import logging
import time
from collections import OrderedDict

from streamsv.bus.messages import BadRequest, Request
from streamsv.service import metrics
from streamsv.service.casework import MAX_REQUESTS

log = logging.getLogger(__name__)

MAX_CALLS = 10_000
"""Beyond that, the oldest expire."""


class WaitingRoom:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._calls: OrderedDict[str, list[tuple[Request | BadRequest, str, float]]] = OrderedDict()

    def add(self, call: str, request: Request | BadRequest, actor: str) -> None:
        others = [entry for entry in self._calls.pop(call, []) if entry[0] != request][-MAX_REQUESTS:]
        self._calls[call] = [*others, (request, actor, time.monotonic() + self._seconds)]
        self.expire()

    def take(self, call: str) -> list[tuple[Request | BadRequest, str]]:
        return [(request, actor) for request, actor, until in self._calls.pop(call, []) if time.monotonic() < until]

    def __contains__(self, call: str) -> bool:
        return call in self._calls

    def expire(self) -> None:
        while self._calls:
            call, waiting = next(iter(self._calls.items()))
            if len(self._calls) <= MAX_CALLS and time.monotonic() < waiting[-1][-1]:
                return
            del self._calls[call]
            metrics.EXPIRED.inc(len(waiting))
            log.info("a request for call %.80r expired: the call did not come to this worker", call)
