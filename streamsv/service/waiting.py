"""Requests that came before their call, and calls that have ended, whose ids may be used again.

Times are on the monotonic clock, and are always given, so nothing here does I/O.
"""

from collections import OrderedDict
from typing import NamedTuple

from streamsv.bus.messages import BadRequest, EnrollRequest, Request
from streamsv.service.requests import MAX_REQUESTS
from streamsv.verify.outcomes import Decision, Reason, Verdict

MAX_CALLS = 10_000
"""So many calls may have requests waiting, and so many that have ended are remembered. Beyond that, the oldest go."""
ENDED_SECONDS = 600
"""How long a call that has ended is remembered, at least."""
WRONG_CALL = Verdict(
    Decision.ERROR,
    Reason.INTERRUPTED,
    "the request came between two calls with this id, and may be meant for the other; send it again",
)

_JUST_BEFORE_SECONDS = 2


class Incoming(NamedTuple):
    """A request, who sent it, and the earliest time at which they can have done so."""

    request: Request | BadRequest
    actor: str
    time: float


class PreviousCall(NamedTuple):
    """A call whose id has been freed. A request from before `doubtful_until` may still be for it."""

    last_heard: float
    doubtful_until: float

    def may_be_meant_by(self, incoming: Incoming, next_began: float) -> bool:
        """Say whether a request must be kept from the next call with the id.

        An enrolment on the wrong call stores the wrong voice, so none is carried over. A claim on the wrong call can
        only fail, so it goes to the call that it was nearer to.
        """
        since_previous = incoming.time - self.last_heard
        until_next = next_began - incoming.time
        if until_next <= 0 or incoming.time > self.doubtful_until:
            return False
        return isinstance(incoming.request, EnrollRequest) or until_next > max(since_previous, _JUST_BEFORE_SECONDS)


class WaitingRequests:
    """Requests whose call has not come. In a cluster every worker holds them, and all but one wait in vain."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._calls: OrderedDict[str, list[Incoming]] = OrderedDict()

    def add(self, call: str, incoming: Incoming) -> None:
        """Hold a request. A duplicate keeps its first place in the order, and waits afresh."""
        waiting = self._calls.pop(call, [])
        if any(other.request == incoming.request for other in waiting):
            self._calls[call] = [incoming if other.request == incoming.request else other for other in waiting]
        else:
            self._calls[call] = [*waiting[-MAX_REQUESTS:], incoming]

    def take(self, call: str, now: float) -> list[Incoming]:
        """Return a call's requests that have not expired, and forget them all."""
        return [incoming for incoming in self._calls.pop(call, []) if now - incoming.time < self._seconds]

    def expire(self, now: float) -> dict[str, int]:
        """Forget the calls that have been waited for too long. Returns how many requests each had."""
        expired = {}
        while self._calls:
            call, waiting = next(iter(self._calls.items()))
            if len(self._calls) <= MAX_CALLS and any(now - incoming.time < self._seconds for incoming in waiting):
                break
            expired[call] = len(self._calls.pop(call))
        return expired


class EndedCall(NamedTuple):
    """When a call was last heard and when it ended, and if it was this worker's, its last `CallView` as JSON."""

    last_heard: float
    time: float
    view: bytes | None


class EndedCalls:
    """The calls that have lately ended, on any worker."""

    def __init__(self, claim_seconds: float) -> None:
        self._seconds = max(ENDED_SECONDS, 2 * claim_seconds)
        self._calls: OrderedDict[str, EndedCall] = OrderedDict()

    def add(self, call: str, ended: EndedCall) -> None:
        self._calls.pop(call, None)
        self._calls[call] = ended
        if len(self._calls) > MAX_CALLS:
            self._calls.popitem(last=False)

    def get(self, call: str) -> EndedCall | None:
        return self._calls.get(call)

    def expire(self, now: float) -> None:
        """Forget the calls that ended long ago."""
        while self._calls and now - next(iter(self._calls.values())).time > self._seconds:
            self._calls.popitem(last=False)
