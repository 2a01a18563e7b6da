"""The requests that come in and the events that go out. The schemas in docs/api are made from these types."""

import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal, Self

import msgspec

from streamsv.errors import InputError
from streamsv.validation import BAD_JSON, MAX_TEXT, checked_text
from streamsv.verify.digits.text import digits_of
from streamsv.verify.outcomes import Decision, Reason, Verdict

MAX_REQUEST_BYTES = 4096
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class _Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    speaker: str
    claim_id: str | None = None
    progress: bool = False
    text: str | None = None
    """Digits that the caller is about to say."""
    challenge: bool = False
    """Have the caller prompted for digits."""


class ClaimRequest(_Request, frozen=True):
    """Check the caller against a speaker's voiceprint."""

    kind: ClassVar = "claim"


class EnrollRequest(_Request, frozen=True):
    """Make a speaker's voiceprint from the call, or add to it."""

    kind: ClassVar = "enroll"
    consent: str | None = None


@dataclass(frozen=True)
class BadRequest:
    """A request that could not be read."""

    detail: str


Request = ClaimRequest | EnrollRequest
REQUESTS: dict[str, type[Request]] = {kind.kind: kind for kind in (ClaimRequest, EnrollRequest)}


def parse_request(kind: str, payload: bytes) -> Request | BadRequest:
    """Read a request. What is wrong is said without repeating the payload, which may hold digits."""
    if len(payload) > MAX_REQUEST_BYTES:
        return BadRequest(f"the request has {len(payload)} bytes; the limit is {MAX_REQUEST_BYTES}")
    try:
        request: Request = msgspec.json.decode(payload, type=REQUESTS[kind])
        if isinstance(request, EnrollRequest) and request.consent is not None:
            checked_text(request.consent, "consent reference")
        if len(request.claim_id or "") > MAX_TEXT:
            raise InputError(f"the claim_id may have {MAX_TEXT} characters at most")
        if request.challenge and request.text is not None:
            raise InputError("give `text` or `challenge`, not both")
        text = None if request.text is None else digits_of(request.text)
        return msgspec.structs.replace(request, speaker=checked_text(request.speaker), text=text)
    except (*BAD_JSON, InputError) as error:
        return BadRequest(f'expected JSON such as {{"speaker": "customer-17"}}: {error}')


def checked_request(kind: str, payload: bytes) -> Request:
    """Read a request whose sender can be told at once what is wrong, by an InputError."""
    if isinstance(request := parse_request(kind, payload), BadRequest):
        raise InputError(request.detail)
    return request


def claim_in(metadata: Mapping[str, Any]) -> Request | BadRequest | None:
    """Find the claim in a platform's metadata, which is mostly text, and empty where a variable was not set."""
    fields = {name: metadata[name] for name in ClaimRequest.__struct_fields__ if metadata.get(name) not in (None, "")}
    for name, value in fields.items():
        if name in ("progress", "challenge"):
            fields[name] = _FLAGS.get(str(value).lower(), value)
        elif type(value) is int and name != "text":  # as a number, digits may have lost their first zeros
            fields[name] = str(value)
    return parse_request("claim", msgspec.json.encode(fields)) if "speaker" in fields else None


class RequestView(msgspec.Struct):
    """One of a call's requests, with its latest decision. That is null while it is open."""

    kind: Literal["claim", "enroll"]
    claim_id: str | None
    speaker: str
    decision: Decision | None
    reason: Reason | None

    @classmethod
    def of(cls, request: Request, verdict: Verdict | None) -> Self:
        decision, reason = (verdict.decision, verdict.reason) if verdict else (None, None)
        return cls(
            "claim" if isinstance(request, ClaimRequest) else "enroll",
            request.claim_id,
            request.speaker,
            decision,
            reason,
        )


class Event(msgspec.Struct, kw_only=True):
    """The fields that all of a call's events have."""

    kind: ClassVar[str]
    id: str
    """Unique, and the same if the event is delivered twice."""
    seq: int
    """Counts a call's events from 1, leaving out `progress`."""
    call: str
    worker: str
    time: str


class HandsetEvent(Event):
    """Which kind of handset the call comes from."""

    kind = "handset"
    handset: str
    jensen: float
    misfit: float
    compensation: str
    speech_seconds: float


class ProgressEvent(Event):
    """How a request is getting on. Sent only when asked for, with QoS 0."""

    kind = "progress"
    claim_id: str | None
    speaker: str
    score: float | None
    percent: int | None
    speech_seconds: float


class PromptEvent(Event):
    """Digits to ask the caller for."""

    kind = "prompt"
    claim_id: str | None
    speaker: str
    digits: str
    seconds: float
    """How long the caller has to say them."""


class DecisionEvent(Event):
    """The answer to a request. Only `revoked` can follow it."""

    kind = "decision"
    claim_id: str | None
    speaker: str | None
    decision: Decision
    reason: Reason | None
    detail: str | None
    score: float | None
    speech_seconds: float
    handset: str | None
    same_handset: bool | None
    model: str
    challenge: Literal["passed", "failed", "none"] = "none"


class WatchlistEvent(Event):
    """The caller's voice matches a known fraudster's, so no `accept` holds on this call."""

    kind = "watchlist"
    entry: str
    score: float
    speech_seconds: float


class EndEvent(Event):
    """The call is over, and any `accept` with it."""

    kind = "end"
    reason: str
    detail: str | None
    decision: Decision | None
    """The call's last decision, whichever request that answered."""
    verified: str | None = None
    """The speaker whose `accept` stood until now."""
    requests: list[RequestView] = []


class Status(msgspec.Struct):
    """Retained. When a worker is `offline`, no `accept` of its holds."""

    kind: ClassVar = "status"
    worker: str
    status: Literal["online", "offline"]
    model: str
    sources: list[str]
    http: str | None


CALL_EVENTS: dict[str, type[Event]] = {
    kind.kind: kind for kind in (HandsetEvent, ProgressEvent, PromptEvent, DecisionEvent, WatchlistEvent, EndEvent)
}


class CallView(msgspec.Struct, kw_only=True):
    """A call, as it stands."""

    call: str
    worker: str
    source: str
    seconds: float
    speech_seconds: float
    handset: str | None
    """None until it is decided."""
    handset_shares: dict[str, float]
    jensen: float | None
    phi: float
    speaker: str | None = None
    claim_id: str | None = None
    score: float | None
    threshold: float | None
    """The score that `accept` needs, while a claim is open."""
    percent: int | None
    watchlist: str | None
    digits: str | None = None
    """A prompt that is waiting for its answer."""
    decision: Decision | None = None
    """The latest, unless a later request is still open."""
    reason: Reason | None = None
    detail: str | None = None
    challenge: Literal["passed", "failed", "none"] = "none"
    verified: str | None = None
    """The speaker whose `accept` stands."""
    requests: list[RequestView] = []
    ended: str | None = None
    """The reason for the call's end, once it has ended."""


def decision_event(stamp: dict[str, Any], verdict: Verdict, request: Request | None, model: str) -> DecisionEvent:
    """Make the event that publishes a verdict on a request."""
    claim_id, speaker = (request.claim_id, request.speaker) if request else (None, None)
    event = DecisionEvent(**stamp, **rounded(verdict), claim_id=claim_id, speaker=speaker, model=model)
    if isinstance(request, ClaimRequest) and request.challenge:
        event.challenge = "passed" if verdict.decision is Decision.ACCEPT else "failed"
    return event


def stamp(call: str, seq: int, worker: str) -> dict[str, Any]:
    """Return the fields that every event has."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {"id": str(uuid.uuid4()), "seq": seq, "call": call, "worker": worker, "time": now}


def rounded(fact: Any) -> dict[str, Any]:
    """Return a dataclass's fields, with no more digits than mean anything."""
    return {name: round(value, 3) if isinstance(value, float) else value for name, value in asdict(fact).items()}
