"""The decision rule for digits: the caller must say the text, and be the voice."""

import numpy as np

from streamsv.verify.decision_rule import DecisionRule, Verdicts
from streamsv.verify.digits.models import DigitAlignment, fits_its_text
from streamsv.verify.outcomes import Decision, Reason
from streamsv.verify.statistics import Block
from streamsv.verify.voiceprint import seconds_of

MIN_SECONDS = 0.8


class DigitTest(DecisionRule):
    """Judges claims in one look, when the digits have been said. Its speech must have nothing from before the claim."""

    def start(self) -> Verdicts:
        """Answer the claims on speakers who have no digits."""
        lacking = np.array([digits is None for digits in self._claimed.digits])
        return self._decide(
            lacking, Decision.NOT_ENROLLED, Reason.NO_DIGITS, None, "the speaker has enrolled no digits"
        )

    def hear(self, block: Block) -> Verdicts:
        """Take the caller's next block, which decides nothing."""
        self.speech.add(block)
        return iter(())

    def finish(self) -> Verdicts:
        """Give up on the digits."""
        return self.close(Decision.NOT_ENOUGH_SPEECH, None, "no digits were heard in time")

    def judge(self, alignment: DigitAlignment | None) -> Verdicts:
        """Decide every claim, on the caller's speech as it was aligned to the text."""
        if alignment is None or seconds_of(self.speech.pooled) < MIN_SECONDS:
            yield from self.finish()
            return
        claimed = self._claimed
        backend = self.scorer.backend
        digit_scorer = self.scorer.digit_scorer
        utterance = self._measure(is_final=True)
        leads = backend.shared_line(claimed.lines, utterance).discount(digit_scorer.leads(claimed, alignment))
        llrs = digit_scorer.llrs(backend.llrs(claimed, utterance), leads, utterance.seconds)
        self.llrs = llrs

        was_said = np.full(len(claimed), fits_its_text(alignment))  # For another voice, this only chooses the reason.
        for row in np.flatnonzero(self._open & (llrs >= 0)):
            was_said[row] = digit_scorer.digits.was_said(alignment, claimed.digits[row])
        if not self._fault:
            yield from self._decide(~was_said, Decision.REJECT, Reason.WRONG_DIGITS, llrs)
        yield from self._accept(was_said & (llrs >= self.thresholds()), llrs, self.speech.pooled)
        yield from self._refuse(llrs)

    def thresholds(self) -> np.ndarray:
        """Return the fused thresholds. The caution is about the network's LLR, so it has that LLR's weight."""
        fusion = self.scorer.digit_scorer.fusion
        threshold = self.scorer.thresholds.interpolate(fusion.thresholds, self._share_of_rate())
        threshold += float(fusion.weights[0]) * self.scorer.backend.caution
        return np.full(len(self._claimed), max(threshold, 0))
