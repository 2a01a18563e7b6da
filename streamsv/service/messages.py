"""The MQTT contract: topics, the requests that come in and the events that go out."""

import re
import uuid
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.parse import quote, unquote

import msgspec

from streamsv.errors import InputError
from streamsv.verify.outcomes import Decision, Reason, Verdict
from streamsv.verify.text import digits_of
from streamsv.verify.voiceprint import checked_text

MAX_REQUEST_BYTES = 4096
_UUID = re.compile(r"[0-9A-F]{8}(-[0-9A-F]{4}){3}-[0-9A-F]{12}", re.IGNORECASE)


class _Request(msgspec.Struct, frozen=True):
    speaker: str
    claim_id: str | None = None
    progress: bool = False
    text: str | None = None
    """Digits that the caller is about to say."""
    challenge: bool = False
    """Have the caller prompted for digits."""


class ClaimRequest(_Request, frozen=True):
    pass


class EnrollRequest(_Request, frozen=True):
    consent: str | None = None


@dataclass(frozen=True)
class BadRequest:
    detail: str


Request = ClaimRequest | EnrollRequest
_REQUESTS: dict[str, type[Request]] = {"claim": ClaimRequest, "enroll": EnrollRequest}


def parse_request(kind: str, payload: bytes) -> Request | BadRequest:
    """What is wrong is said without repeating the payload, which may hold a caller's digits."""
    if len(payload) > MAX_REQUEST_BYTES:
        return BadRequest(f"the request has {len(payload)} bytes; the limit is {MAX_REQUEST_BYTES}")
    try:
        request: Request = msgspec.json.decode(payload, type=_REQUESTS[kind])
        if isinstance(request, EnrollRequest) and request.consent is not None:
            checked_text(request.consent, "consent reference")
        if request.challenge and request.text is not None:
            raise InputError("give `text` or `challenge`, not both")
        text = None if request.text is None else digits_of(request.text)
        return msgspec.structs.replace(request, speaker=checked_text(request.speaker), text=text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, InputError) as error:
        return BadRequest(f'expected JSON such as {{"speaker": "customer-17"}}: {error}')


class Event(msgspec.Struct, kw_only=True):
    id: str
    """Unique, and the same if the event is delivered twice."""
    seq: int
    """Counts a call's events from 1, leaving out `progress`."""
    call: str
    worker: str
    time: str


class HandsetEvent(Event):
    handset: str
    jensen: float
    misfit: float
    compensation: str
    speech_seconds: float


class ProgressEvent(Event):
    claim_id: str | None
    speaker: str
    score: float | None
    percent: int | None
    speech_seconds: float


class PromptEvent(Event):
    claim_id: str | None
    speaker: str
    digits: str
    seconds: float
    """How long the caller has to say them."""


class DecisionEvent(Event):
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


class EndEvent(Event):
    reason: str
    detail: str | None
    decision: Decision | None
    """The call's last."""


class Status(msgspec.Struct):
    worker: str
    status: Literal["online", "offline"]
    model: str
    sources: list[str]
    http: str | None


def decision_event(stamp: dict[str, Any], verdict: Verdict, request: Request | None, model: str) -> DecisionEvent:
    claim_id, speaker = (request.claim_id, request.speaker) if request else (None, None)
    event = DecisionEvent(**stamp, **rounded(verdict), claim_id=claim_id, speaker=speaker, model=model)
    if isinstance(request, ClaimRequest) and request.challenge:
        event.challenge = "passed" if verdict.decision is Decision.ACCEPT else "failed"
    return event


def stamp(call: str, seq: int, worker: str) -> dict[str, Any]:
    """The fields that every event has."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {"id": str(uuid.uuid4()), "seq": seq, "call": call, "worker": worker, "time": now}


def rounded(fact: Any) -> dict[str, Any]:
    """A dataclass's fields, with no more digits than mean anything."""
    return {name: round(value, 3) if isinstance(value, float) else value for name, value in asdict(fact).items()}


def canonical(call: str) -> str:
    """A UUID is the same call in either case."""
    return call.lower() if _UUID.fullmatch(call) else call


@dataclass(frozen=True)
class Topics:
    prefix: str = "streamsv/v1"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^+#$/][^+#]*", self.prefix) or self.prefix[-1] == "/" or not self.prefix.isprintable():
            raise InputError(f"the topic prefix must be like streamsv/v1, with no + or #, not {self.prefix!r}")

    @property
    def requests(self) -> list[str]:
        return [f"{self.prefix}/calls/+/{kind}" for kind in _REQUESTS]

    def call(self, call: str, kind: str) -> str:
        return f"{self.prefix}/calls/{quote(call, safe='')}/{kind}"

    def status(self, worker: str) -> str:
        return f"{self.prefix}/workers/{quote(worker, safe='')}/status"

    def parse(self, topic: str) -> tuple[str, str]:
        """The call and the kind of message, from one of a call's topics."""
        *_, call, kind = topic.split("/")
        return canonical(unquote(call)), kind
