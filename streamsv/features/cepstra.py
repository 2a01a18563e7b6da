"""MFCC and their deltas, computed as the steps come."""

import numpy as np
from numba import njit

from streamsv.features.spectrum import N_BANDS, PITCH, cosine_transform
from streamsv.matmul import affine

N_CEPSTRA = 20
"""Coefficients 1 to 20. The zeroth is the level, which says nothing of voice or handset."""
N_FEATURES = 2 * N_CEPSTRA

_REACH = 2  # frames on each side of a delta
_DCT = cosine_transform(N_BANDS, N_CEPSTRA)


@njit(cache=True)
def _advance(rows: np.ndarray, past: np.ndarray, dct: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cepstra = np.concatenate((past, affine(rows[:, :PITCH].copy().reshape(-1, N_BANDS), dct)))
    features = np.empty((max(len(cepstra) - 2 * _REACH, 0), N_FEATURES), np.float32)
    for t in range(len(features)):
        for k in range(N_CEPSTRA):
            features[t, k] = cepstra[t + 2, k]
            slope = cepstra[t + 3, k] - cepstra[t + 1, k] + 2 * (cepstra[t + 4, k] - cepstra[t, k])
            features[t, N_CEPSTRA + k] = slope / 10
    return features, cepstra[-2 * _REACH :].copy()


class Cepstra:
    """One stream's last few frames. Only a frame with two neighbours on each side comes out."""

    __slots__ = ("_past",)

    def __init__(self) -> None:
        self._past = np.empty((0, _DCT.shape[0] * _DCT.shape[2]), np.float32)

    def advance(self, rows: np.ndarray) -> np.ndarray:
        """Return features (n_frames, N_FEATURES) for the next rows of `spectrum.analyse`."""
        features, self._past = _advance(rows, self._past, _DCT)
        return features
