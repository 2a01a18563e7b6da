"""Screening a caller against known fraudsters, whoever is claimed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from streamsv.verify.scorer import Scorer
from streamsv.verify.sequential import MIN_SECONDS
from streamsv.verify.statistics import DECISION_BLOCKS, LATEST_BLOCKS, CallStatistics, pooled_of
from streamsv.verify.voiceprint import seconds_of

_SCREENINGS = (3, 8, 18, DECISION_BLOCKS)
"""Counts of blocks at which the whole call is screened. The first is a claim's first look."""
_INTERVAL = 2 * LATEST_BLOCKS  # blocks between later screenings, of the latest speech


class WatchlistMatch(NamedTuple):
    entry: str
    score: float

    @property
    def detail(self) -> str:
        return f"the voice matches the watchlist's entry {self.entry}"


def next_screening(position: int) -> int:
    return next((count for count in _SCREENINGS if count > position), position + _INTERVAL)


def coarse(voices: np.ndarray) -> np.ndarray:
    """Unit embeddings as bytes, so that ten thousand fit in the processor's cache."""
    return np.rint(voices * 400).clip(-127, 127).astype(np.int8)


@njit(cache=True)
def nearest(rows: np.ndarray, voice: np.ndarray) -> int:
    best, row = np.int32(-(2**31)), 0
    for n in range(len(rows)):
        total = np.int32(0)
        for i in range(len(voice)):
            total = np.int32(total + np.int32(rows[n, i]) * np.int32(voice[i]))
        if total > best:
            best, row = total, n
    return row


class Watchlist:
    """Entries that one model can read. Only the nearest is scored, against the threshold for `rate_each`.

    `voices` are their embeddings, and `lines` their line vectors.
    """

    def __init__(
        self, scorer: Scorer, names: Sequence[str], voices: np.ndarray, lines: np.ndarray, rate_each: float
    ) -> None:
        self.model, self._scorer, self._names = scorer.model, scorer, names
        self._voices, self._coarse, self._lines = voices, coarse(voices), lines
        self._threshold = scorer.stranger_threshold(rate_each)

    def screen(self, stats: CallStatistics) -> WatchlistMatch | None:
        early = stats.position <= DECISION_BLOCKS
        pooled = stats.pooled if early else pooled_of(stats.latest)
        if seconds_of(pooled) < MIN_SECONDS:
            return None
        caller = self.model.embed(pooled[None])[0]
        row = nearest(self._coarse, coarse(caller))
        ratio = self._scorer.stranger_ratio(np.stack([self._voices[row], caller]), self._lines[row], pooled)
        return WatchlistMatch(self._names[row], ratio) if ratio >= self._threshold else None
