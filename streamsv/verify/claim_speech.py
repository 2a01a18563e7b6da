"""The part of a call's speech that a claim is judged on."""

from collections.abc import Sequence

import numpy as np

from streamsv.features.quality import no_quality
from streamsv.verify.statistics import LATEST_BLOCKS, Block, CallStatistics


class ClaimSpeech:
    """Sums over some blocks from `before` a claim, and over all since."""

    def __init__(self, stats: CallStatistics, before: Sequence[Block]) -> None:
        self.stats = stats
        self.since = np.zeros_like(stats.pooled)
        """The encoder's pooled statistics of the speech since the claim."""
        self._before = sum((block.pooled for block in before), np.zeros_like(stats.pooled))
        self.quality = sum((block.quality for block in before), no_quality())
        self.n_before = len(before)
        self.n_since = 0
        self.is_whole_call = stats.position <= LATEST_BLOCKS

    @property
    def pooled(self) -> np.ndarray:
        """The encoder's pooled statistics of all of it."""
        return self._before + self.since

    @property
    def n_blocks(self) -> int:
        return self.n_before + self.n_since

    def add(self, block: Block) -> None:
        """Take the caller's next block."""
        self.since += block.pooled
        self.quality += block.quality
        self.n_since += 1
