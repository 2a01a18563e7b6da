"""The decision rule for digits: the caller must say the text, and be the voice."""

import numpy as np

from streamsv.verify.digits.models import DigitAlignment, fits_its_text
from streamsv.verify.outcomes import Decision, Reason
from streamsv.verify.scorer import ClaimedVoices, Scorer
from streamsv.verify.sequential import Trial, Verdicts
from streamsv.verify.statistics import CallStatistics

MIN_SECONDS = 0.8


class RecitedTrial(Trial):
    """It has one look, when the recital is over, at only the speech since the claim. The watch follows as usual."""

    def __init__(self, scorer: Scorer, claimed: ClaimedVoices, stats: CallStatistics, attempt: int = 0) -> None:
        super().__init__(scorer, claimed, stats, attempt)
        self._begin(stats, [])

    def start(self) -> Verdicts:
        lacking = np.array([digits is None for digits in self._claimed.digits])
        return self._settle(
            lacking, Decision.NOT_ENROLLED, Reason.NO_DIGITS, None, "the speaker has enrolled no digits"
        )

    def judge(self, alignment: DigitAlignment | None) -> Verdicts:
        scorer, claimed, digits = self._scorer, self._claimed, self._scorer.digit_scorer
        if alignment is None or self._seconds() < MIN_SECONDS:
            yield from self._settle(
                self._pending, Decision.NOT_ENOUGH_SPEECH, None, None, "no digits were heard in time"
            )
            return
        self._final, self._fault = True, scorer.model.line_fault(self._speech(), self._quality)
        leads = digits.leads(claimed.aliases, claimed.digits, alignment)
        shares, _ = scorer.shared_line(claimed.lines, self._speech())
        leads = np.minimum(leads, (1 - shares) * leads)
        self.llrs = llrs = digits.llrs(scorer.network_llrs(claimed, self._speech()), leads, self._seconds())
        said = np.full(len(claimed), fits_its_text(alignment))  # for another voice, this only chooses the reason
        for row in np.flatnonzero(self._pending & (llrs >= 0)):
            said[row] = digits.digits.was_said(alignment, claimed.digits[row])
        if not self._fault:
            yield from self._settle(self._pending & ~said, Decision.REJECT, Reason.WRONG_DIGITS, llrs)
        yield from self._accept(said & (llrs >= self._thresholds()), llrs, self._speech())
        yield from self._refuse(llrs)

    def _ends_alike(self, speech: np.ndarray) -> np.ndarray:
        """A few digits are too unlike a few others to tell, and the digits' own score covers all of them."""
        return np.ones_like(self._pending)

    def _thresholds(self) -> np.ndarray:
        if not self.undecided:
            return np.zeros(len(self._claimed))
        return np.full(len(self._claimed), max(self._scorer.digit_threshold(self._share_of_rate()), 0))

    def _look(self, final: bool) -> Verdicts:
        return iter(())
