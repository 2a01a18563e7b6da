"""The sequential test of a claim on free speech: its score is looked at after fixed amounts of speech."""

import numpy as np

from streamsv.verify.claim_speech import ClaimSpeech
from streamsv.verify.decision_rule import DecisionRule, Verdicts
from streamsv.verify.outcomes import Decision
from streamsv.verify.rescoring import MOST_PENALTY, SHARE
from streamsv.verify.statistics import DECISION_BLOCKS, Block, samples_of
from streamsv.verify.voiceprint import seconds_of

LOOKS = (3, 4, 5, 6, 8, 10, 12, 15, 18, 22, 26, 31, DECISION_BLOCKS)
"""Counts of blocks. A threshold is fitted to the highest score at any of them, so the promise covers them all."""
LATE_LOOKS = (0, 1, 2, *LOOKS)
"""Counts of blocks since a late claim, which is one made when there was speech enough for a look already."""
RESCORING_LOOK = 8
"""A second opinion is asked here and at the last look, about claims that are still open."""
MIN_SECONDS = 1.5

_LAST_WORDS_LEAST = 0.0  # An accept needs the last words to reach this LLR, so that they are the same voice.
_SINCE_LEAST = 2.0  # The speech since a late claim must reach this by itself, or it could pass on another's before it.


class SequentialTest(DecisionRule):
    """Judges claims on the latest speech before them, and on all since.

    A late claim is also judged on the speech since it alone, in case the telephone changed hands.
    """

    to_rescore: np.ndarray | None
    """Samples for the large network to embed. `rescore` must follow before anything else is heard."""

    def restart(self, speech: ClaimSpeech) -> None:
        super().restart(speech)
        self._is_late = speech.n_before >= LOOKS[0]
        self._has_large = np.array([embedding is not None for embedding in self._claimed.large_embeddings])
        self._may_rescore = self._has_large
        self._large_embedding: np.ndarray | None = None
        self._has_asked = False
        self.to_rescore = None

    def start(self) -> Verdicts:
        """Look at a late claim at once."""
        if self._is_late:
            yield from self._look(is_final=False)

    def hear(self, block: Block) -> Verdicts:
        """Take the caller's next block, and look at the score if that is due."""
        self.speech.add(block)
        count = self.speech.n_since if self._is_late else self.speech.n_blocks
        if count in (LATE_LOOKS if self._is_late else LOOKS):
            yield from self._look(is_final=count == DECISION_BLOCKS)

    def finish(self) -> Verdicts:
        """Take the last look, as the caller has hung up."""
        if seconds_of(self.speech.pooled) >= MIN_SECONDS:
            yield from self._look(is_final=True)
        if self.to_rescore is None:
            detail = f"a decision needs at least {MIN_SECONDS} s of speech"
            yield from self.close(Decision.NOT_ENOUGH_SPEECH, None, detail)

    def rescore(self, embedding: np.ndarray | None) -> Verdicts:
        """Finish the look that set `to_rescore`, with the large network's embedding of it if there is one."""
        rescorer = self.scorer.rescorer
        llrs = self.llrs
        assert rescorer
        assert llrs is not None
        self.to_rescore = None
        if embedding is not None:
            self._large_embedding = embedding if self._large_embedding is None else self._large_embedding + embedding
            fused = rescorer.llrs(self._claimed, llrs, self._large_embedding, self._utterance.seconds)
            llrs = np.where(self._may_rescore, fused, llrs)
            share = self._share_of_rate() * SHARE / (1 + self._is_late)
            threshold = self.scorer.thresholds.interpolate(rescorer.opinion.fusion.thresholds, share)
            threshold += rescorer.cohort.caution(self.scorer.model.calibration)
            yield from self._accept_one_voice(self._may_rescore & (fused >= threshold), llrs, self.speech.pooled)
        yield from self._refuse(llrs)

    def thresholds(self) -> np.ndarray:
        """Return our own network's thresholds. Where a second opinion may follow, that has part of the rate."""
        threshold = self.scorer.thresholds.accept_late if self._is_late else self.scorer.thresholds.accept
        share = self._share_of_rate()
        if not self._may_rescore.any():
            return np.full(len(self._claimed), threshold(share))
        return np.where(self._may_rescore, threshold(share * (1 - SHARE)), threshold(share))

    def _look(self, is_final: bool) -> Verdicts:
        speech = self.speech
        if speech.stats.handset is None or (speech.stats.may_be_echo and not is_final):
            return
        utterance = self._measure(is_final)
        if speech.is_whole_call:
            llrs = self.scorer.llrs(self._claimed, speech.stats, utterance)
        else:
            llrs = self.scorer.partial_llrs(self._claimed, utterance)
        self.llrs = llrs
        if self._has_large.any():  # Nobody has measured what a large network makes of a faulty line.
            penalties = self.scorer.backend.shared_line(self._claimed.lines, utterance).penalties
            self._may_rescore = self._has_large & (penalties < MOST_PENALTY) & (self._fault is None)

        yield from self._accept_any(llrs)
        is_time_to_ask = is_final or (speech.n_blocks >= RESCORING_LOOK and not self._has_asked)
        if is_time_to_ask and (self._open & self._may_rescore).any():
            self.to_rescore = samples_of(speech.stats.latest)
            self._has_asked = True
        elif not self.is_over:
            yield from self._refuse(llrs)

    def _accept_any(self, llrs: np.ndarray) -> Verdicts:
        """Accept the claims that pass on all of their speech, or if they are late, on the speech since them."""
        speech = self.speech
        thresholds = self.thresholds()
        if self._is_late and seconds_of(speech.since) >= MIN_SECONDS:
            alone = self.scorer.partial_llrs(self._claimed, self.scorer.model.utterance(speech.since))
            yield from self._accept_one_voice((llrs >= thresholds) & (alone >= _SINCE_LEAST), llrs, speech.pooled)
            yield from self._accept_one_voice(alone >= thresholds, alone, speech.since)
        else:
            yield from self._accept_one_voice(llrs >= thresholds, llrs, speech.pooled)

    def _accept_one_voice(self, passed: np.ndarray, llrs: np.ndarray, pooled: np.ndarray) -> Verdicts:
        """Accept those that `passed`, if the last words are the voice of the voiceprint and of the rest of `pooled`."""
        if not (passed & self._open).any():
            return
        last_words = self._last_words()
        if seconds_of(pooled) >= 2 * seconds_of(last_words):
            continuity = self.scorer.backend.continuity_llrs(self._claimed, pooled - last_words, last_words)
            passed = passed & (continuity >= _LAST_WORDS_LEAST)
        yield from self._accept(passed, llrs, pooled)
