"""Taking the line out of a block's bands before a network reads them: first its loudness, then its colour."""

import numpy as np
from numba import njit

from streamsv.features.framing import FRAMES_PER_STEP
from streamsv.features.spectrum import N_BANDS, PITCH

MEMORY = 3
"""Blocks over which a band's mean is taken. So few that a change of handset is forgotten in two seconds."""


@njit(cache=True, fastmath=True)
def normalise_gain(rows: np.ndarray) -> np.ndarray:
    """Subtract a block's mean level from its rows (n_steps, ROW), so that loudness tells the networks nothing."""
    total = 0.0
    for step in range(len(rows)):
        for i in range(PITCH):
            total += rows[step, i]
    level = np.float32(total / (len(rows) * PITCH))
    out = rows.copy()
    for step in range(len(rows)):
        for i in range(PITCH):
            out[step, i] -= level
    return out


def new_cmn_state() -> np.ndarray:
    """Return a stream's first state: for each of the latest blocks, its sum in each band and its count of frames."""
    return np.zeros((MEMORY, N_BANDS + 1), np.float32)


@njit(cache=True, fastmath=True)
def sliding_cmn(rows: np.ndarray, cmn_state: np.ndarray) -> np.ndarray:
    """Subtract each band's recent mean, which holds the handset's filter, and move `cmn_state` on."""
    for n in range(len(cmn_state) - 1, 0, -1):
        cmn_state[n] = cmn_state[n - 1]
    cmn_state[0] = 0
    cmn_state[0, N_BANDS] = len(rows) * FRAMES_PER_STEP
    out = rows.copy()
    for step in range(len(rows)):
        for first in range(0, PITCH, N_BANDS):
            for band in range(N_BANDS):
                cmn_state[0, band] += rows[step, first + band]
    mean = cmn_state.sum(0) / cmn_state[:, N_BANDS].sum()
    for step in range(len(rows)):
        for first in range(0, PITCH, N_BANDS):
            for band in range(N_BANDS):
                out[step, first + band] -= mean[band]
    return out
