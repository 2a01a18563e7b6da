"""The commands that go into a call, and the events that come out. All are frozen data.

Whoever sends a claim or an enrolment numbers it, and every message about it has that number in `request`.
"""

from dataclasses import dataclass, field

import numpy as np

from streamsv.audio.stream import Format
from streamsv.handset.compensation import Compensation
from streamsv.verify.claimed import ClaimedVoices
from streamsv.verify.enrolment import EnrolledVoice, Enrolment
from streamsv.verify.model import Model
from streamsv.verify.outcomes import Verdict
from streamsv.verify.scorer import Scorer
from streamsv.verify.watchlist import WatchlistMatch


@dataclass(frozen=True, slots=True, repr=False)
class CallerAudio:
    """The next bytes of the caller's side."""

    data: bytes
    format: Format


@dataclass(frozen=True, slots=True, repr=False)
class AgentAudio:
    """The agent's side, sent before the caller's audio of the same moment. It tells echo, and is never scored."""

    data: bytes
    format: Format


@dataclass(frozen=True, slots=True, repr=False)
class StartClaim:
    """Test the caller against each row of `claimed`. The decision on row n has the number `request + n`."""

    request: int
    scorer: Scorer
    claimed: ClaimedVoices
    attempt: int = 0
    """How many claims on the same speaker the call has had before."""
    progress: bool = False
    text: str | None = None
    """Digits that must be the caller's next words."""
    prompt: bool = False
    """Announce `text` with a `Prompted`."""


@dataclass(frozen=True, slots=True, repr=False)
class StartEnrolment:
    """Make a voiceprint once the call has had enough speech, or when it ends."""

    request: int
    speaker: str
    scorer: Scorer
    stored: EnrolledVoice | None = None
    """The voiceprint that the speech must verify against."""
    progress: bool = False
    text: str | None = None
    """Digits that the caller is about to say."""
    prompt_seed: int | None = None
    """If there is one, the caller is prompted for digits that are drawn from it."""


@dataclass(frozen=True, slots=True, repr=False)
class ExpectDigits:
    """Add to the call's statistics the digits that the caller is about to say."""

    request: int
    text: str


@dataclass(frozen=True, slots=True)
class StopDigits:
    """Time is up for a request's digits, so judge what has been said."""

    request: int


@dataclass(frozen=True, slots=True)
class Cancel:
    """Stop work on a request. No further event about it will come."""

    request: int


@dataclass(frozen=True, slots=True)
class HangUp:
    """End the call, deciding what is open on the speech that there was."""


@dataclass(frozen=True, slots=True, repr=False)
class EmbeddingReady:
    """The answer to `EmbeddingWanted`, or None if none could be had. It goes before all that is queued."""

    embedding: np.ndarray | None


Command = CallerAudio | AgentAudio | StartClaim | StartEnrolment | ExpectDigits | StopDigits | Cancel | HangUp


@dataclass(frozen=True, slots=True)
class HandsetDecided:
    """The selector has named the call's handset, or found it unknown."""

    handset: str
    jensen: float
    misfit: float
    compensation: Compensation
    speech_seconds: float


@dataclass(frozen=True, slots=True)
class Progressed:
    """A request that asked for progress is still open. A claim has a `score`, and an enrolment a `percent`."""

    request: int
    speech_seconds: float
    score: float | None = None
    percent: int | None = None


@dataclass(frozen=True, slots=True)
class Prompted:
    """The caller is to say these digits. Only what follows counts."""

    request: int
    digits: str


@dataclass(frozen=True, slots=True)
class Looked:
    """A claim's score has had its first look, so the caller has had a try, however the claim ends."""

    request: int


@dataclass(frozen=True, slots=True)
class Decided:
    """A request has its verdict. Only a `revoked` can follow, and only after an `accept`."""

    request: int
    verdict: Verdict


@dataclass(frozen=True, slots=True)
class EnrolmentMade:
    """An enrolment's speech has passed every check. Storing the voiceprint is up to the receiver."""

    request: int
    enrolment: Enrolment


@dataclass(frozen=True, slots=True)
class WatchlistHit:
    """The caller is on the watchlist. It comes once, before the decisions that follow from it."""

    match: WatchlistMatch
    speech_seconds: float


@dataclass(frozen=True, slots=True, repr=False)
class EmbeddingWanted:
    """The call waits for `EmbeddingReady`, with the embedding of these samples by the model's large network."""

    model: Model
    samples: np.ndarray


@dataclass(frozen=True, slots=True)
class Ended:
    """A call's last event. After a `fault`, requests may be left with no decision."""

    fault: Exception | None = None


Event = (
    HandsetDecided | Progressed | Prompted | Looked | Decided | EnrolmentMade | WatchlistHit | EmbeddingWanted | Ended
)


@dataclass(slots=True)
class CallSnapshot:
    """How a call stands at one moment, for display. Each task fills in its own fields."""

    speech_seconds: float
    handset: str | None = None
    handset_shares: dict[str, float] = field(default_factory=dict)
    jensen: float | None = None
    phi: float = 0
    score: float | None = None
    threshold: float | None = None
    percent: int | None = None
    watchlist: str | None = None
