"""Detecting another voice on a call that has been accepted."""

import numpy as np

from streamsv.verify.backend import Backend
from streamsv.verify.claimed import ClaimedVoices
from streamsv.verify.decision_rule import Verdicts, verdicts_on
from streamsv.verify.outcomes import Decision, Reason
from streamsv.verify.statistics import DECISION_BLOCKS, LATEST_BLOCKS, SHORTEST_WINDOW, CallStatistics, pooled_of

_REVOKE_BELOW = -0.55
_DOUBT_BELOW = 3.0
_FIRST_LOOK = 6  # Blocks after the `accept`.
_BEFORE_HANG_UP = 6  # Blocks at the end of a call that are judged by themselves.
_ALLOWANCE = 0.3  # For each block short of LATEST_BLOCKS, as a few of one voice are often unlike the rest.


class SpeakerChangeDetector:
    """Compares the speech since an `accept` with the voiceprint, and with the call's earlier speech.

    `accepted_speech` is the encoder's pooled statistics of the speech that was accepted.
    """

    def __init__(
        self, backend: Backend, claimed: ClaimedVoices, stats: CallStatistics, accepted_speech: np.ndarray
    ) -> None:
        self._backend = backend
        self._claimed = claimed.without_large_fields()
        self._stats = stats
        self._earlier = accepted_speech.copy()
        self._end_of_earlier = stats.position
        self._last_merged = stats.position + DECISION_BLOCKS
        self._next_look = stats.position + _FIRST_LOOK
        self.accepted = np.zeros(len(claimed), bool)
        """Marks the claims whose `accept` stands."""
        self.is_in_doubt = False
        """Whether the latest look gave reason to hear every block."""

    def hear(self) -> Verdicts:
        """Take note of the call's newest block, and look at the latest speech if that is due."""
        position = self._stats.position
        for block in self._stats.latest:
            if block.position > position - LATEST_BLOCKS + 1:
                break
            if self._end_of_earlier < block.position <= self._last_merged:
                self._earlier += block.pooled
            self._end_of_earlier = max(self._end_of_earlier, block.position)
        if position >= self._next_look:
            self._next_look = position + SHORTEST_WINDOW - 1
            yield from self._look(LATEST_BLOCKS)

    def finish(self) -> Verdicts:
        """Look at the call's last words, if there were enough since the `accept`."""
        return self._look(_BEFORE_HANG_UP, LATEST_BLOCKS)

    def revoke(self, reason: Reason, detail: str | None) -> Verdicts:
        """Revoke every `accept` that stands."""
        return self._revoke(self.accepted, reason, None, detail)

    def _look(self, *window_sizes: int) -> Verdicts:
        """Revoke on the lowest LLR of these numbers of the latest blocks."""
        found = []
        for size in window_sizes:
            start = max(self._end_of_earlier, self._stats.position - size)
            blocks = [block for block in self._stats.latest if block.position > start]
            if len(blocks) >= SHORTEST_WINDOW:
                llrs = self._backend.continuity_llrs(self._claimed, self._earlier, pooled_of(blocks))
                self.is_in_doubt = bool((llrs[self.accepted] < _DOUBT_BELOW).any())
                found.append(llrs + _ALLOWANCE * (LATEST_BLOCKS - len(blocks)))
        if found:
            lowest = np.min(found, 0)
            yield from self._revoke(self.accepted & ~(lowest >= _REVOKE_BELOW), Reason.VOICE_CHANGED, lowest)

    def _revoke(self, rows: np.ndarray, reason: Reason, llrs: np.ndarray | None, detail: str | None = None) -> Verdicts:
        self.accepted = self.accepted & ~rows
        return verdicts_on(rows, self._claimed, self._stats, Decision.REVOKED, reason, llrs, detail)
