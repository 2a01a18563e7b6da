"""The sufficient statistics of a call, which do not depend on who is claimed."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamsv.features.framing import STEP_SECONDS
from streamsv.features.quality import no_quality
from streamsv.handset.selector import Handset
from streamsv.verify.digits.models import DigitAlignment
from streamsv.verify.voiceprint import sum_present

LATEST_BLOCKS = 14
"""Blocks in "the latest speech": 7.6 s."""
SHORTEST_WINDOW = 4
"""Blocks in the shortest stretch whose voice is judged by itself: 2.2 s."""
SEGMENT = 2
"""Blocks in a segment, the unit in which an enrolment is searched for a second voice: 1.1 s."""
DECISION_BLOCKS = 37
"""Blocks that a claim or a live enrolment may take: 20 s of speech."""
FAINT_BLOCKS = 15
"""Blocks of faint speech, 8 s, during which the caller's own louder speech is waited for."""


class Block(NamedTuple):
    """The statistics of one block of the caller's speech."""

    position: int
    """How many blocks of speech the call has had, with this one and any that were skipped."""
    pooled: np.ndarray
    quality: np.ndarray
    samples: np.ndarray | None
    """Kept only where the model has a second opinion."""


def pooled_of(blocks: Iterable[Block]) -> np.ndarray:
    """Sum the blocks' pooled statistics."""
    return np.add.reduce([block.pooled for block in blocks])


def samples_of(blocks: Iterable[Block]) -> np.ndarray:
    """Join the blocks' int16 samples."""
    return np.concatenate([block.samples for block in blocks if block.samples is not None])


@dataclass(eq=False, repr=False)
class CallStatistics:
    """Sums over a call's speech. All but `latest` and `steps` stop growing while blocks are being skipped."""

    pooled: np.ndarray
    """The encoder's pooled statistics."""
    gmm_stats: np.ndarray
    """(2, n_centres, 1 + n_features), under the UBMs without CMS and with it. They wait for the handset decision."""
    handset: Handset | None = None
    handset_name: str | None = None
    segments: list[np.ndarray] = field(default_factory=list)
    """An embedding for each segment."""
    quality: np.ndarray = field(default_factory=no_quality)
    latest: deque[Block] = field(default_factory=lambda: deque(maxlen=LATEST_BLOCKS))
    steps: int = 0
    is_faint: bool = False
    """The speech is so faint that it may be the agent's echo, from a caller who has yet to speak."""
    first: list[Block] = field(default_factory=list)
    """Up to DECISION_BLOCKS, kept only where the model has a second opinion."""
    embeddings: dict[str, np.ndarray] = field(default_factory=dict)
    """The large network's, of `first`, once it has been asked."""
    alignments: list[DigitAlignment | None] = field(default_factory=list)
    """Digits to be enrolled. None stands for speech too short to hold its text."""

    @property
    def digits(self) -> np.ndarray | None:
        return sum_present(alignment.statistics for alignment in self.alignments if alignment)

    @property
    def position(self) -> int:
        return self.latest[-1].position if self.latest else 0

    @property
    def may_be_echo(self) -> bool:
        """Whether it is too early to act on faint speech."""
        return self.is_faint and self.position < FAINT_BLOCKS

    @property
    def speech_seconds(self) -> float:
        return self.steps * STEP_SECONDS
