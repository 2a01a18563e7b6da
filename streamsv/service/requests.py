"""The rules for one call's requests, and the one record of who is verified. Nothing here does I/O.

The session tells `CallRequests` what has happened, and publishes the answers that come out. Each request moves through
TRANSITIONS. News that has no transition is out of date, and is ignored, so it may come in any order. Two things follow:
a request is answered exactly once, and only a match that the store has recorded makes a caller verified.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from streamsv.bus.messages import BadRequest, ClaimRequest, Request, RequestView
from streamsv.verify.outcomes import ERASED, Decision, Reason, Verdict, is_failed_try

MAX_REQUESTS = 5
"""Different claims and enrolments on one call."""
MAX_REPEATS = 10
"""Repeats of requests that failed."""
MAX_REFUSALS = 10
"""Requests beyond these get no answer at all."""


class State(Enum):
    """How far a request has come."""

    LOOKING_UP = auto()
    LISTENING = auto()
    STORING = auto()
    """The speech has passed, and the store has yet to record the `accept` or the voiceprint."""
    VERIFIED = auto()
    CLOSED = auto()


class Trigger(Enum):
    """What can happen to a request."""

    FOUND = auto()
    PASSED = auto()
    ACCEPTED = auto()
    ANSWERED = auto()
    """It has any decision but `accept`."""
    REVOKED = auto()


TRANSITIONS = {
    (State.LOOKING_UP, Trigger.FOUND): State.LISTENING,
    (State.LOOKING_UP, Trigger.ANSWERED): State.CLOSED,
    (State.LISTENING, Trigger.PASSED): State.STORING,
    (State.LISTENING, Trigger.ANSWERED): State.CLOSED,
    (State.STORING, Trigger.ACCEPTED): State.VERIFIED,
    (State.STORING, Trigger.ANSWERED): State.CLOSED,
    (State.VERIFIED, Trigger.REVOKED): State.CLOSED,
}

_TOO_MANY = Verdict(Decision.ERROR, Reason.TOO_MANY_REQUESTS, f"a call takes {MAX_REQUESTS} requests at most")
_VOICE_WAS_JUDGED = (Decision.ACCEPT, Decision.REJECT, Decision.REVOKED, Decision.ENROLLED)


@dataclass(eq=False, repr=False)
class Entry:
    """One request on a call. Only `CallRequests` changes it."""

    number: int
    request: Request
    actor: str
    state: State = State.LOOKING_UP
    is_refused: bool = False
    """It was answered without being taken, so it replaces nothing and has no duplicates."""
    attempt: int | None = None
    """How many claims on this speaker had been started before it. It is None until it has been started itself."""
    enrolled_at: float | None = None
    """It tells the voiceprint that is tested from any other that the speaker has had."""
    was_looked_at: bool = False
    verdict: Verdict | None = None
    """The latest that was published."""

    @property
    def is_claim(self) -> bool:
        return isinstance(self.request, ClaimRequest)

    @property
    def may_be_repeated(self) -> bool:
        """Whether it failed with no finding about the voice, so that the same request is a new one."""
        verdict = self.verdict
        return (
            verdict is not None and verdict.decision not in _VOICE_WAS_JUDGED and verdict.reason is not Reason.UNCERTAIN
        )


class Answer(NamedTuple):
    """A decision to publish. Work on its request is over, unless it is an `accept`."""

    entry: Entry | None
    """None for a request that could not be read."""
    verdict: Verdict
    is_failure: bool = False
    """Whether it counts toward the speaker's throttle."""


class CallRequests:
    """Every request of one call, and what came of it."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._answers: list[Answer] = []
        self._n_refusals = 0
        self._failed_speakers: set[str] = set()
        self._has_ended = False

    @property
    def verified(self) -> str | None:
        """The speaker whose `accept` stands."""
        return next((entry.request.speaker for entry in self.entries if entry.state is State.VERIFIED), None)

    def views(self) -> list[RequestView]:
        """List every request with its latest decision."""
        return [RequestView.of(entry.request, entry.verdict) for entry in self.entries]

    def take_answers(self) -> list[Answer]:
        """Return the answers since the last time, in the order in which to publish them."""
        answers = self._answers
        self._answers = []
        return answers

    def submit(self, request: Request | BadRequest, actor: str) -> Entry | None:
        """Take a request, which replaces any open one of its kind. Returns its entry if it is to be started."""
        if self._has_ended:
            return None
        if isinstance(request, BadRequest):
            if self._may_refuse():
                self._answers.append(Answer(None, Verdict(Decision.ERROR, Reason.BAD_REQUEST, request.detail)))
            return None
        if self._is_duplicate(request):
            return None

        self._make_way_for(request)
        taken = [entry.request for entry in self.entries if not entry.is_refused]
        n_different = len({*taken, request})
        if n_different > MAX_REQUESTS or len(taken) + 1 - n_different > MAX_REPEATS:
            self.refuse(request, actor, _TOO_MANY)
            return None
        return self._add(request, actor)

    def refuse(self, request: Request, actor: str, verdict: Verdict) -> None:
        """Answer a request without taking it."""
        if not self._has_ended and self._may_refuse():
            entry = self._add(request, actor)
            entry.is_refused = True
            self._close(entry, verdict)

    def start(self, entry: Entry, enrolled_at: float | None) -> bool:
        """Note that the store has let a request through, and say whether the engine is still to hear it."""
        if not self._move(entry, Trigger.FOUND):
            return False
        same = (other for other in self.entries if other.is_claim and other.request.speaker == entry.request.speaker)
        entry.attempt = sum(other.attempt is not None for other in same)
        entry.enrolled_at = enrolled_at
        return True

    def note_look(self, entry: Entry) -> None:
        """Note that a claim's score has been looked at."""
        entry.was_looked_at = True

    def note_pass(self, entry: Entry) -> bool:
        """Note that the speech has matched or made a voiceprint, and say whether the store is still to record that."""
        return self._move(entry, Trigger.PASSED)

    def decide(self, entry: Entry, verdict: Verdict) -> None:
        """Take a request's verdict. An `accept` counts only after `note_pass`, as the store's confirmation of that."""
        if verdict.decision is Decision.ACCEPT:
            if entry.is_claim and self._move(entry, Trigger.ACCEPTED):
                self._answer(entry, verdict)
        elif verdict.decision is not Decision.REVOKED:
            was_listening = entry.state is State.LISTENING
            if self._close(entry, verdict) and was_listening:
                self._revoke_if_contradicted(entry, verdict)
        elif entry.state is State.VERIFIED:
            self._revoke(verdict)
        elif entry.state is State.STORING:  # The voice changed before its `accept` could go out.
            self._close(entry, replace(verdict, decision=Decision.INCONCLUSIVE, reason=Reason.UNCERTAIN))
            self._revoke(verdict)

    def note_erasure(self, speaker: str, enrolled_at: float) -> None:
        """End whatever rests on a voiceprint that is gone."""
        for entry in self.entries:
            if entry.is_claim and (entry.request.speaker, entry.enrolled_at) == (speaker, enrolled_at):
                if entry.state is State.VERIFIED:
                    self._revoke(Verdict(Decision.REVOKED, Reason.ERASED))
                self._close(entry, ERASED)

    def end(self) -> str | None:
        """Answer what is still open with an error, and take no more. Returns who was verified to the last."""
        for entry in self.entries:
            self.decide(entry, Verdict(Decision.ERROR, Reason.INTERRUPTED))
        verified = self.verified
        for entry in self.entries:
            entry.state = State.CLOSED
        self._has_ended = True
        return verified

    def _is_duplicate(self, request: Request) -> bool:
        """Say whether a request was seen before. One that failed may come again, unless another has replaced it."""
        same_kind = [entry for entry in self.entries if type(entry.request) is type(request) and not entry.is_refused]
        if same_kind and same_kind[-1].request == request:
            return not same_kind[-1].may_be_repeated
        return any(entry.request == request for entry in same_kind)

    def _make_way_for(self, request: Request) -> None:
        """Close the open request of the same kind, and revoke an `accept` if another speaker is now claimed."""
        is_claim = isinstance(request, ClaimRequest)
        for entry in self.entries:
            if entry.is_claim and is_claim:
                self._close(entry, Verdict(Decision.INCONCLUSIVE, Reason.REPLACED))
            elif not (entry.is_claim or is_claim or entry.state is State.STORING):  # A write cannot be called back.
                self._close(entry, Verdict(Decision.ERROR, Reason.REPLACED))
        if is_claim and request.speaker != self.verified:
            self._revoke(Verdict(Decision.REVOKED, Reason.REPLACED))

    def _revoke_if_contradicted(self, entry: Entry, verdict: Verdict) -> None:
        """Revoke the speaker's `accept` if a later request on them was rejected, or was a challenge and not passed."""
        if entry.request.speaker != self.verified:
            return
        if verdict.reason is Reason.WATCHLIST:
            self._revoke(Verdict(Decision.REVOKED, Reason.WATCHLIST, verdict.detail))
        elif verdict.reason is Reason.VOICE_MISMATCH:
            self._revoke(Verdict(Decision.REVOKED, Reason.VOICE_CHANGED, "later speech was another voice"))
        elif verdict.decision is Decision.REJECT:
            self._revoke(Verdict(Decision.REVOKED, Reason.WRONG_DIGITS, "the caller then said the wrong digits"))
        elif entry.is_claim and entry.request.challenge and verdict.reason is not Reason.NO_DIGITS:
            self._revoke(Verdict(Decision.REVOKED, Reason.WRONG_DIGITS, "a later challenge was not passed"))

    def _revoke(self, verdict: Verdict) -> None:
        """Revoke every `accept` that stands. They all name one speaker."""
        for entry in self.entries:
            if self._move(entry, Trigger.REVOKED):
                assert entry.verdict
                self._answer(entry, replace(verdict, same_handset=entry.verdict.same_handset))

    def _close(self, entry: Entry, verdict: Verdict) -> bool:
        """Answer a request if it is open. A call counts toward a speaker's throttle only once."""
        if not self._move(entry, Trigger.ANSWERED):
            return False
        speaker = entry.request.speaker
        is_failure = is_failed_try(verdict, entry.was_looked_at) and speaker not in self._failed_speakers
        if is_failure:
            self._failed_speakers.add(speaker)
        self._answer(entry, verdict, is_failure)
        return True

    def _answer(self, entry: Entry, verdict: Verdict, is_failure: bool = False) -> None:
        entry.verdict = verdict
        self._answers.append(Answer(entry, verdict, is_failure))

    def _move(self, entry: Entry, trigger: Trigger) -> bool:
        if (state := TRANSITIONS.get((entry.state, trigger))) is None:
            return False
        entry.state = state
        return True

    def _add(self, request: Request, actor: str) -> Entry:
        self.entries.append(Entry(len(self.entries), request, actor))
        return self.entries[-1]

    def _may_refuse(self) -> bool:
        self._n_refusals += 1
        return self._n_refusals <= MAX_REFUSALS
