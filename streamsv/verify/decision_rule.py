"""What the rules for free speech and for digits share: when an LLR means `accept`, `reject` or `inconclusive`.

Every comparison is written so that NaN fails closed.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamsv.verify.claim_speech import ClaimSpeech
from streamsv.verify.claimed import ClaimedVoices
from streamsv.verify.line import LineFault
from streamsv.verify.model import Utterance
from streamsv.verify.outcomes import Decision, Reason, Verdict
from streamsv.verify.policy import FURTHER_TRY
from streamsv.verify.scorer import Scorer
from streamsv.verify.statistics import CallStatistics, pooled_of

LAST_WORDS = 3
"""Blocks at the end of the speech that are checked by themselves, in case the speaker has just changed."""

_FAULTY_LINE = 0.5  # Its share of the rate, as some of the tries on such a line escape the throttle.
_BROKEN_LINE_BLOCKS = 8  # A line that is still broken after so many is given up.
_EARLY_MARGIN = 2.0  # Before the last look, a reject needs an LLR so much lower.
_FEW_WORDS_SECONDS = 3.0  # A customer's first words are the likeliest to be unlike them.
_FEW_WORDS_MARGIN = 1.2
_HANDOVER_BLOCKS = 8  # A claim made during speech is not rejected before so many more, as the telephone may be moving.
_NOTABLE_LOSS = 1.0  # A claim that would have passed but for so much taken off for its line is `poor_audio`.
_SHARED_LINE = "the enrolment was made on a faulty line, on which voices cannot be told apart"


class RowVerdict(NamedTuple):
    """A verdict on one row of some `ClaimedVoices`."""

    row: int
    verdict: Verdict


Verdicts = Iterator[RowVerdict]


def verdicts_on(
    rows: np.ndarray,
    claimed: ClaimedVoices,
    stats: CallStatistics,
    decision: Decision,
    reason: Reason | None,
    llrs: np.ndarray | None = None,
    detail: str | None = None,
) -> Verdicts:
    """Give one decision to each claim that the mask `rows` marks, with what is known of the call."""
    for row in np.flatnonzero(rows).tolist():
        verdict = Verdict(
            decision=decision,
            reason=reason,
            detail=detail,
            score=float(llrs[row]) if llrs is not None and math.isfinite(llrs[row]) else None,
            speech_seconds=stats.speech_seconds,
            handset=stats.handset_name,
            same_handset=claimed.same_handset(row, stats.handset) if stats.handset else None,
        )
        yield RowVerdict(row, verdict)


class DecisionRule(ABC):
    """Decides claims that were made at one moment of a call. `attempt` counts earlier claims on them in that call."""

    _utterance: Utterance
    """The speech of the latest look."""

    def __init__(self, scorer: Scorer, claimed: ClaimedVoices, speech: ClaimSpeech, attempt: int) -> None:
        self.scorer = scorer
        self._claimed = claimed
        self._share = FURTHER_TRY**attempt
        self._open = np.ones(len(claimed), bool)
        self.accepted_speech: np.ndarray | None = None
        """The encoder's pooled statistics of the speech that gave the first `accept`."""
        self.restart(speech)

    def restart(self, speech: ClaimSpeech) -> None:
        """Judge the open claims on this speech alone."""
        self.speech = speech
        self._fault: LineFault | None = None
        self._is_final = False
        self.accepted_speech = None
        self.llrs: np.ndarray | None = None
        """Each claim's LLR at the latest look."""

    @property
    def is_over(self) -> bool:
        return not self._open.any()

    @abstractmethod
    def thresholds(self) -> np.ndarray:
        """Return the LLR that each claim needs for `accept`."""

    def close(
        self, decision: Decision, reason: Reason | None, detail: str | None = None, llrs: np.ndarray | None = None
    ) -> Verdicts:
        """Give every open claim this decision."""
        return self._decide(self._open, decision, reason, llrs, detail)

    def _measure(self, is_final: bool) -> Utterance:
        """Begin a look: embed the speech, and find any fault of its line."""
        self._is_final = is_final
        self._utterance = self.scorer.model.utterance(self.speech.pooled)
        self._fault = self._utterance.line_fault(self.speech.quality)
        return self._utterance

    def _share_of_rate(self) -> float:
        for_faintness = FURTHER_TRY if self.speech.stats.is_faint else 1
        for_line = _FAULTY_LINE if self._fault else 1
        return self._share * for_faintness * for_line

    def _last_words(self) -> np.ndarray:
        return pooled_of(list(self.speech.stats.latest)[-LAST_WORDS:])

    def _accept(self, passed: np.ndarray, llrs: np.ndarray, pooled: np.ndarray) -> Verdicts:
        """Accept the claims that `passed` on the speech `pooled`, unless the line is broken or it may all be echo."""
        if self._fault and self._fault.is_fatal:
            return
        passed = passed & self._open & ~(self._claimed.may_hold_echo & self.speech.stats.is_faint)
        if passed.any() and self.accepted_speech is None:
            self.accepted_speech = pooled.copy()
        yield from self._decide(passed, Decision.ACCEPT, Reason.VOICE_MATCH, llrs)

    def _refuse(self, llrs: np.ndarray) -> Verdicts:
        """Decide the claims that have failed, and at the last look all that are left."""
        if self._fault:
            yield from self._refuse_on_faulty_line(self._fault, llrs)
            return
        if not (self._is_final or (llrs < self.scorer.thresholds.reject - _EARLY_MARGIN).any()):
            return
        lost = self.scorer.backend.llrs_lost_to_line(self._claimed, self._utterance)
        yield from self._decide(self._are_other_voices(llrs + lost), Decision.REJECT, Reason.VOICE_MISMATCH, llrs)
        if self._is_final:
            held_back = (lost > _NOTABLE_LOSS) & (llrs + lost >= self.thresholds())
            yield from self._decide(held_back, Decision.INCONCLUSIVE, Reason.POOR_AUDIO, None, _SHARED_LINE)
            detail = "the speech is so faint that it may be echo" if self.speech.stats.is_faint else None
            yield from self.close(Decision.INCONCLUSIVE, Reason.UNCERTAIN, detail, llrs)

    def _refuse_on_faulty_line(self, fault: LineFault, llrs: np.ndarray) -> Verdicts:
        """Reject nobody. Where a voice could have been accepted, one that is plainly another's is `uncertain`.

        `poor_audio` does not count toward the throttle, so it would give an impostor any number of tries.
        """
        if not (self._is_final or (fault.is_fatal and self.speech.n_blocks >= _BROKEN_LINE_BLOCKS)):
            return
        if not fault.is_fatal:
            unlike = llrs < self.scorer.thresholds.reject
            yield from self._decide(unlike, Decision.INCONCLUSIVE, Reason.UNCERTAIN, llrs, fault.detail)
        yield from self.close(Decision.INCONCLUSIVE, Reason.POOR_AUDIO, fault.detail)

    def _are_other_voices(self, llrs: np.ndarray) -> np.ndarray:
        """Say which of the open claims are plainly another voice's."""
        speech = self.speech
        may_be_changing_hands = speech.n_before and speech.n_since < _HANDOVER_BLOCKS and not self._is_final
        if speech.stats.is_faint or may_be_changing_hands:
            return np.zeros_like(self._open)

        threshold = self.scorer.thresholds.reject
        if not self._is_final:
            threshold -= _EARLY_MARGIN
        elif self._utterance.seconds < _FEW_WORDS_SECONDS:
            threshold -= _FEW_WORDS_MARGIN
        failed = self._open & (llrs < threshold)
        if speech.n_before and failed.any():  # The speech before the claim may have been someone else's.
            latest = self.scorer.model.utterance(speech.since if speech.n_since else self._last_words())
            failed &= self.scorer.partial_llrs(self._claimed, latest) < (threshold if speech.n_since else 0)
        return failed

    def _decide(
        self,
        rows: np.ndarray,
        decision: Decision,
        reason: Reason | None,
        llrs: np.ndarray | None,
        detail: str | None = None,
    ) -> Verdicts:
        """Close those of the masked `rows` that are still open."""
        rows = rows & self._open
        self._open = self._open & ~rows
        return verdicts_on(rows, self._claimed, self.speech.stats, decision, reason, llrs, detail)
