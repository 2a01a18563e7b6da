"""What can come of a claim or an enrolment, and why."""

from dataclasses import dataclass
from enum import StrEnum


class Decision(StrEnum):
    """The answer to a request."""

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
    """Why a request had its decision."""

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
    """A decision, with what it rests on."""

    decision: Decision
    reason: Reason | None = None
    detail: str | None = None
    """A sentence for people, where the reason alone would not tell them what to do."""
    score: float | None = None
    """A calibrated log-likelihood ratio."""
    speech_seconds: float = 0
    handset: str | None = None
    same_handset: bool | None = None


ERASED = Verdict(Decision.NOT_ENROLLED, Reason.ERASED, "the voiceprint was erased meanwhile")

_FAILURES = (Decision.REJECT, Decision.INCONCLUSIVE, Decision.ERROR)
_NOT_THE_CALLERS_DOING = (Reason.POOR_AUDIO, Reason.THROTTLED, Reason.STORE_UNAVAILABLE, Reason.CONFLICT)


def is_failed_try(verdict: Verdict, was_looked_at: bool = False) -> bool:
    """Say whether a verdict counts toward the throttle: the voice was scored, and did not pass, however that ended."""
    was_scored = was_looked_at or verdict.score is not None
    return was_scored and verdict.decision in _FAILURES and verdict.reason not in _NOT_THE_CALLERS_DOING
