"""The second opinion: a large network's embeddings, its telephone back end, and their fusion with our own ratio."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamsv.verify.calibration import Fusion
from streamsv.verify.score_norm import Aliases, Cohort, dots, unit

SHARE = 0.75
"""Of the false-accept rate, for accepts that rest on the second opinion. Our own network keeps the rest."""
MOST_PENALTY = 0.3
"""It is not asked if a shared line takes so much off our own normalised score."""


@dataclass(frozen=True, eq=False)
class Opinion:
    """A model's `opinion` part. It goes with a `large_network` part, the bytes of the ONNX file."""

    centre: np.ndarray
    whitener: np.ndarray
    """(n, n): against what differs between two calls of one voice."""
    cohort: np.ndarray
    fusion: Fusion

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.ascontiguousarray(self.whitener.T, np.float32)

    def voice(self, embedding: np.ndarray) -> np.ndarray:
        return unit(dots(self._rows, (unit(embedding) - self.centre).astype(np.float32)))


class Rescorer:
    """`site` holds the large network's embedding of each enrolled voice that has one."""

    def __init__(self, opinion: Opinion, site: Mapping[str, np.ndarray], aliases: Mapping[str, Aliases]) -> None:
        self.opinion = opinion
        voices = {name: opinion.voice(embedding) for name, embedding in site.items()}
        self.cohort = Cohort(opinion.cohort, voices, aliases)

    def scores(self, aliases: np.ndarray, enrolled: np.ndarray, heard: np.ndarray) -> np.ndarray:
        """Normalised scores of the caller's embedding against each enrolled one; NaN where that is None."""
        scores, rows = np.full(len(aliases), np.nan), [row for row, e in enumerate(enrolled) if e is not None]
        if rows:
            voices = np.array([self.opinion.voice(e) for e in enrolled[rows]])
            places = self.cohort.index.places(aliases[rows])
            levels = self.cohort.own_levels(voices, places)
            scores[rows] = self.cohort.scores(voices, levels, places, self.opinion.voice(heard))
        return scores
