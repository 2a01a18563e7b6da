"""Closing up the holes that lost packets leave in a stream, where a jitter buffer has filled them with silence."""

import numpy as np
from numba import njit

from streamsv.audio import RATE

SHORTEST_HOLE = RATE // 200
"""Equal samples in a row that count as a hole: 5 ms. Neither speech nor line noise stays level for so long."""
LONGEST_HOLE = RATE // 10
"""Samples that are cut from one run. The rest of a longer run is a pause, and stays."""

_AUDIBLE = 60  # A hole counts as loss if the stream leaves it by a jump of this size, 55 dB below full scale.


def new_run() -> np.ndarray:
    """Return a new stream's state: the value and length of its last run of equal samples, and the loss before it."""
    return np.zeros(3, np.int64)


@njit(cache=True)
def close_holes(samples: np.ndarray, run: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut the holes out of a stream's next int16 samples, and move `run` on.

    Returns the samples that remain, and for each of them the number of samples that were lost just before it.
    The last run is held back until it is known whether it is a hole.
    """
    kept = np.empty(len(samples) + SHORTEST_HOLE, np.int16)
    n_lost = np.zeros(len(kept) + 1, np.int64)
    value, length, n_lost[0] = run
    n_kept = 0
    for sample in samples:
        if sample == value:
            length += 1
            if length > LONGEST_HOLE:
                kept[n_kept] = sample
                n_kept += 1
            continue
        if length == 1:
            kept[n_kept] = value
            n_kept += 1
        elif length < SHORTEST_HOLE:
            kept[n_kept : n_kept + length] = value
            n_kept += length
        elif length <= LONGEST_HOLE and abs(sample - value) >= _AUDIBLE:
            n_lost[n_kept] += length
        value = sample
        length = 1
    run[:] = value, length, n_lost[n_kept]
    return kept[:n_kept], n_lost[:n_kept]
