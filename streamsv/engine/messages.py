"""What the engine reports. A `ticket` is whatever came with the request, handed back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsv.handset.compensation import Compensation
from streamsv.verify.enrolment import Enrolment
from streamsv.verify.outcomes import Verdict
from streamsv.verify.watchlist import WatchlistMatch


@dataclass(frozen=True, slots=True)
class HandsetDecided:
    handset: str
    jensen: float
    misfit: float
    compensation: Compensation
    speech_seconds: float


@dataclass(frozen=True, slots=True)
class Progressed:
    ticket: Any
    speech_seconds: float
    score: float | None = None
    percent: int | None = None


@dataclass(frozen=True, slots=True)
class Prompted:
    """Digits for the caller to say. Only what follows counts."""

    ticket: Any
    digits: str


@dataclass(frozen=True, slots=True)
class Decided:
    ticket: Any
    verdict: Verdict


@dataclass(frozen=True, slots=True)
class Recognised:
    """The caller is on the watchlist. It comes once, before the decisions that follow from it."""

    hit: WatchlistMatch
    speech_seconds: float


@dataclass(frozen=True, slots=True)
class EnrolmentHeard:
    """Storing the voiceprint, if there is one, is up to the receiver."""

    ticket: Any
    enrolment: Enrolment


@dataclass(frozen=True, slots=True, repr=False)
class OpinionWanted:
    """The call stands still, queueing its audio, until `reply` gets what the slow `work` returns, or else None."""

    work: Callable[[], np.ndarray]
    reply: Callable[[np.ndarray | None], None]


@dataclass(frozen=True, slots=True)
class Ended:
    """A call's last event."""

    fault: Exception | None = None


@dataclass(frozen=True, slots=True)
class Glance:
    """No event, but what `Call.glance` sees."""

    speech_seconds: float
    handset: str | None
    handset_shares: dict[str, float]
    jensen: float | None
    phi: float
    score: float | None
    threshold: float | None
    percent: int | None
    watchlist: str | None


Event = HandsetDecided | Progressed | Prompted | Decided | Recognised | EnrolmentHeard | OpinionWanted | Ended
