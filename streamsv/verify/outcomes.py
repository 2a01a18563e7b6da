"""What can come of a claim or an enrolment, and why."""

from dataclasses import dataclass
from enum import StrEnum


class Decision(StrEnum):
    ACCEPT = "accept"
    REJECT = "reject"
    REVOKED = "revoked"
    INCONCLUSIVE = "inconclusive"
    NOT_ENOUGH_SPEECH = "not_enough_speech"
    NOT_ENROLLED = "not_enrolled"
    OPTED_OUT = "opted_out"
    ENROLLED = "enrolled"
    ERROR = "error"


class Reason(StrEnum):
    VOICE_MATCH = "voice_match"
    VOICE_MISMATCH = "voice_mismatch"
    VOICE_CHANGED = "voice_changed"
    WRONG_DIGITS = "wrong_digits"
    NO_DIGITS = "no_digits"
    UNCERTAIN = "uncertain"
    REPLACED = "replaced"
    ERASED = "erased"
    WATCHLIST = "watchlist"
    POOR_AUDIO = "poor_audio"
    THROTTLED = "throttled"
    CLIPPING = "clipping"
    DISTORTED = "distorted"
    TWO_VOICES = "two_voices"
    CONFLICT = "conflict"
    BAD_REQUEST = "bad_request"
    UNSUPPORTED = "unsupported"
    TOO_MANY_REQUESTS = "too_many_requests"
    STORE_UNAVAILABLE = "store_unavailable"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True, slots=True)
class Verdict:
    decision: Decision
    reason: Reason | None = None
    detail: str | None = None
    """A sentence for people, where the reason alone would not tell them what to do."""
    score: float | None = None
    """A calibrated log-likelihood ratio."""
    speech_seconds: float = 0
    handset: str | None = None
    same_handset: bool | None = None
