"""Watching an accepted call for another voice."""

import numpy as np

from streamsv.verify.scorer import ClaimedVoices, Scorer
from streamsv.verify.statistics import DECISION_BLOCKS, LATEST_BLOCKS, SHORTEST_WINDOW, CallStatistics, pooled_of

REVOKE_BELOW = -0.55

_DOUBT_BELOW = 3.0
_FIRST_LOOK = 6  # Blocks after the `accept`.
_LAST_WORDS = 6  # Blocks before a hang-up that are judged by themselves.
_ALLOWANCE = 0.3  # For each block short of WINDOW, as a few of one voice are often unlike the rest.


class SpeakerChange:
    """Compares the speech since an `accept` with the voiceprint, and with the call's earlier speech.

    `accepted` is the encoder's pooled statistics of the speech that was accepted.
    """

    def __init__(self, stats: CallStatistics, accepted: np.ndarray) -> None:
        self._evidence = stats
        self._earlier = accepted.copy()
        self._end_of_earlier = stats.position
        self._last_merged = stats.position + DECISION_BLOCKS
        self._next_look = stats.position + _FIRST_LOOK
        self.in_doubt = np.zeros(0, bool)
        """For each claim, whether the latest look gave reason to hear every block."""

    def hear(self, scorer: Scorer, claimed: ClaimedVoices) -> np.ndarray | None:
        """Take note of a new block. If a look is due, return each claim's log-likelihood ratio that the voice holds."""
        position = self._evidence.position
        for block in self._evidence.latest:
            if block.position > position - LATEST_BLOCKS + 1:
                break
            if self._end_of_earlier < block.position <= self._last_merged:
                self._earlier += block.pooled
            self._end_of_earlier = max(self._end_of_earlier, block.position)
        if position < self._next_look:
            return None
        self._next_look = position + SHORTEST_WINDOW - 1
        return self._ratios(scorer, claimed, LATEST_BLOCKS)

    def finish(self, scorer: Scorer, claimed: ClaimedVoices) -> np.ndarray | None:
        """Return the lowest ratios of the call's last words, if there were enough since the `accept`."""
        found = [llrs for n in (_LAST_WORDS, LATEST_BLOCKS) if (llrs := self._ratios(scorer, claimed, n)) is not None]
        return np.min(found, 0) if found else None

    def _ratios(self, scorer: Scorer, claimed: ClaimedVoices, n_blocks: int) -> np.ndarray | None:
        start = max(self._end_of_earlier, self._evidence.position - n_blocks)
        blocks = [block for block in self._evidence.latest if block.position > start]
        if len(blocks) < SHORTEST_WINDOW:
            return None
        llrs = scorer.watch_ratios(claimed, self._earlier, pooled_of(blocks))
        self.in_doubt = llrs < _DOUBT_BELOW
        return llrs + _ALLOWANCE * (LATEST_BLOCKS - len(blocks))
