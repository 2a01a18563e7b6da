"""Finding keypad tones (DTMF, ITU-T Q.23) in the audio, even under speech."""

import numpy as np
from numba import njit

from streamsv.audio import RATE
from streamsv.matmul import affine, pack

LATEST_BLOCKS = 120
"""Samples in half a step. So short a window allows for the 1.5 % by which a tone may be off its frequency."""

_HERTZ = np.array([697, 770, 852, 941, 1209, 1336, 1477, 1633])  # The four rows, then the four columns.
_PHASES = 2 * np.pi / RATE * np.outer(np.arange(LATEST_BLOCKS), _HERTZ)
_DFT = pack(np.hstack([np.cos(_PHASES), np.sin(_PHASES)]) * np.sqrt(2 / LATEST_BLOCKS))

_EACH_SHARE = 0.1  # Of the energy, in each of the two tones.
_BOTH_SHARE = 0.3
_UNSTEADINESS = 1.6  # The ratio by which a tone's energy may differ between the two windows.


@njit(cache=True, fastmath=True)
def _steady_energy(parts: np.ndarray, first: int) -> float:
    """Return the energy of the strongest of four frequencies, or 0 if it differs between the two windows."""
    best_lower = best_higher = np.float32(0)
    for k in range(first, first + 4):
        earlier = parts[0, k] ** 2 + parts[0, 8 + k] ** 2
        later = parts[1, k] ** 2 + parts[1, 8 + k] ** 2
        if min(earlier, later) > best_lower:
            best_lower = min(earlier, later)
            best_higher = max(earlier, later)
    return np.float64(best_lower) if best_higher < _UNSTEADINESS * best_lower else 0.0


@njit(cache=True, fastmath=True)
def hold_tones(steps: np.ndarray) -> np.ndarray:
    """Say for each of the int16 `steps` (n_steps, 2 * WINDOW) whether a row tone and a column tone sound in it."""
    windows = steps.astype(np.float32).reshape(-1, LATEST_BLOCKS)
    parts = affine(windows, _DFT)
    found = np.zeros(len(steps), np.bool_)
    for n, step in enumerate(windows.reshape(-1, 2 * LATEST_BLOCKS)):
        energy = np.float32(0)
        for i in range(2 * LATEST_BLOCKS):
            energy += step[i] * step[i]
        energy /= 2
        row = _steady_energy(parts[2 * n : 2 * n + 2], 0)
        column = _steady_energy(parts[2 * n : 2 * n + 2], 4)
        found[n] = min(row, column) > _EACH_SHARE * energy and row + column > _BOTH_SHARE * energy
    return found
