"""Screening a voice against known fraudsters, whoever is claimed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from streamsv.verify.backend import Backend
from streamsv.verify.calibration import normal_bound
from streamsv.verify.model import Utterance


class WatchlistMatch(NamedTuple):
    """The name of the entry that a voice matched, and the LLR of that."""

    entry: str
    score: float

    @property
    def detail(self) -> str:
        return f"the voice matches the watchlist's entry {self.entry}"


def quantised(embeddings: np.ndarray) -> np.ndarray:
    """Return unit embeddings as int8, so that ten thousand fit in the processor's cache."""
    return np.rint(embeddings * 400).clip(-127, 127).astype(np.int8)


@njit(cache=True)
def nearest(rows: np.ndarray, embedding: np.ndarray) -> int:
    """Return the index of the int8 row (n, 128) that has the highest product with an int8 embedding."""
    best = np.int32(-(2**31))
    best_row = 0
    for row in range(len(rows)):
        total = np.int32(0)
        for i in range(len(embedding)):
            total = np.int32(total + np.int32(rows[row, i]) * np.int32(embedding[i]))
        if total > best:
            best = total
            best_row = row
    return best_row


class Watchlist:
    """Entries that one model can read, as their embeddings and line vectors. Only the nearest is scored.

    `rate_each` is the false-alarm rate of one entry. Half of it is left for there being several looks.
    """

    def __init__(
        self, backend: Backend, names: Sequence[str], embeddings: np.ndarray, lines: np.ndarray, rate_each: float
    ) -> None:
        self.model = backend.model
        self._backend = backend
        self._names = names
        self._embeddings = embeddings
        self._quantised = quantised(embeddings)
        self._lines = lines
        self.threshold = normal_bound(rate_each / 2) + backend.caution

    def screen(self, utterance: Utterance) -> WatchlistMatch | None:
        """Return the entry that an utterance matches, if there is one."""
        row = nearest(self._quantised, quantised(utterance.embedding))
        llr = self._backend.stranger_llr(self._embeddings[row], self._lines[row], utterance)
        return WatchlistMatch(self._names[row], llr) if llr >= self.threshold else None
