"""Signs that speech was spoilt on its way here. Voices that are spoilt alike are all taken for one another."""

import numpy as np
from numba import njit

from streamsv.features.spectrum import N_BANDS, PITCH

_MAX_CLIPPED = 0.1  # the share of samples that may lie flat at a peak
_MIN_TREBLE = -30  # dB, at 3 kHz against 0.3 to 1.5 kHz. Dull microphones give -27, and an empty band -31 or less
_MIDDLE, _LOUD = 2000, 8000


def no_quality() -> np.ndarray:
    """Sums that add: steps; steps' worth of clipping; steps times treble; samples of middling and of great size."""
    return np.zeros(5)


@njit(cache=True, fastmath=True)
def measure(spans: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    """Add a block. Clipping may have happened before a later change of level, so the peak is the block's own."""
    sizes = np.abs(spans.ravel().astype(np.int32))
    flat, n_flat, n_middling, n_loud = sizes.max() * 49 // 50, 0, 0, 0
    for size in sizes:
        n_flat += size >= flat
        n_middling += (size >= _MIDDLE) & (size < _LOUD)
        n_loud += size >= _LOUD
    middle = rows[:, PITCH - 2 * N_BANDS :]  # of each step's three frames
    treble = 10 / np.log(10) * (middle[:, 40:44].mean() - middle[:, 6:28].mean())
    sums += np.array([len(rows), len(rows) * n_flat / len(sizes), len(rows) * treble, n_middling, n_loud])


def clipping(sums: np.ndarray) -> str | None:
    if (share := sums[1] / sums[0]) > _MAX_CLIPPED:
        return f"heavy clipping: {share:.0%} of the speech is cut off at its peaks; lower the recording level"
    return None


def distortion(sums: np.ndarray) -> str | None:
    """Speech has fewer samples the greater their size, but by the wrong law of G.711 it skips the middling ones."""
    steps, _, treble, n_middling, n_loud = sums
    if treble / steps < _MIN_TREBLE:
        return "the speech has nothing near 3 kHz: its rate is stated wrongly, or was once too low"
    if n_loud > max(n_middling, steps / 10):
        return "the speech is distorted, as when A-law is taken for mu-law or the reverse, or is far too loud"
    return None
