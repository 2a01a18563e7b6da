"""How loud a block of speech is, and which of its steps are too faint to belong to it."""

import numpy as np
from numba import njit

from streamsv.features.framing import STEP

_SYLLABLE_RANGE = 20  # A syllable's loudest step lies within so many dB of the block's level.
_STEPS_BEFORE = 2  # These are kept around each such step, for the consonants.
_STEPS_AFTER = 4


@njit(cache=True, fastmath=True)
def step_levels(spans: np.ndarray) -> np.ndarray:
    """Return the power of each step in dBFS, for int16 `spans` (n_steps, STEP or more) that end with their steps."""
    levels = np.empty(len(spans))
    for n in range(len(spans)):
        step = spans[n, -STEP:]
        energy = np.float32(1)
        for i in range(STEP):
            energy += np.float32(step[i]) ** 2
        levels[n] = 10 * np.log10(energy / (STEP * 32768.0**2))
    return levels


@njit(cache=True)
def foreground(spans: np.ndarray) -> tuple[float, np.ndarray]:
    """Return a block's level in dBFS, and the indices of the steps that lie in or beside its syllables.

    The level is that of the third loudest step, so that a click does not set it. The other steps hold a pause, or
    the echo that came just before or after the caller's turn.
    """
    levels = step_levels(spans)
    level = np.sort(levels)[max(len(levels) - 3, 0)]
    kept = np.zeros(len(levels), np.bool_)
    for n in np.flatnonzero(levels > level - _SYLLABLE_RANGE):
        kept[max(n - _STEPS_BEFORE, 0) : n + 1 + _STEPS_AFTER] = True
    return level, np.flatnonzero(kept)
