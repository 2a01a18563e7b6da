"""The large network's back end, as a model stores it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamsv.verify.calibration import Fusion
from streamsv.verify.score_norm import dots, unit


@dataclass(frozen=True, eq=False)
class Opinion:
    """A model's `opinion` part. It goes with a `large_network` part, the bytes of the ONNX file."""

    centre: np.ndarray
    whitener: np.ndarray
    """(n, n): WCCN, which whitens what differs between two calls of one voice."""
    cohort: np.ndarray
    fusion: Fusion

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.ascontiguousarray(self.whitener.T, np.float32)

    def project(self, embedding: np.ndarray) -> np.ndarray:
        """Centre and whiten one of the large network's embeddings, and return it as a unit vector."""
        return unit(dots(self._rows, (unit(embedding) - self.centre).astype(np.float32)))
