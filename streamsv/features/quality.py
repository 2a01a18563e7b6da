"""Signs that speech was spoilt on its way here, which name the cause when a voice cannot be judged."""

import numpy as np
from numba import njit

from streamsv.features.framing import STEP
from streamsv.features.spectrum import N_BANDS, PITCH

MAX_LOSS = 0.35
"""Past this share of lost speech, no voice is accepted or enrolled. Holes over 0.1 s count as pauses, not as loss."""
NOTABLE_LOSS = 0.1
"""Past this share, a voice that does not match is put down to the line."""

_MAX_CLIPPED = 0.1  # the share of samples that may lie flat at a peak
_MIN_TREBLE = -30  # dB, at 3 kHz against 0.3 to 1.5 kHz. Dull microphones give -27, and an empty band -31 or less
_MIDDLE = 2000
_LOUD = 8000

_STEPS, _CLIPPED, _TREBLE, _N_MIDDLING, _N_LOUD, _LOST = range(6)


def no_quality() -> np.ndarray:
    """Return the sums of `measure` for no speech."""
    return np.zeros(6)


@njit(cache=True, fastmath=True)
def measure(spans: np.ndarray, n_lost: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return a block's sums, which add. Clipping may come before a change of level, so the peaks are the block's own.

    They are its steps, its steps' worth of clipping, its steps times its treble in dB, its samples of middling and of
    great size, and its steps' worth of loss.
    """
    samples = spans.ravel()
    highest = lowest = np.int16(0)
    for i in range(len(samples)):
        highest = max(highest, samples[i])
        lowest = min(lowest, samples[i])
    top = np.int32(highest) * 49 // 50
    bottom = np.int32(lowest) * 49 // 50
    n_flat = n_middling = n_loud = np.int32(0)
    for i in range(len(samples)):
        sample = np.int32(samples[i])
        n_flat += (sample >= top) | (sample <= bottom)
        n_middling += (abs(sample) >= _MIDDLE) & (abs(sample) < _LOUD)
        n_loud += abs(sample) >= _LOUD
    middle = rows[:, PITCH - 2 * N_BANDS :]  # of each step's three frames
    treble = 10 / np.log(10) * (middle[:, 40:44].mean() - middle[:, 6:28].mean())
    n_steps = len(rows)
    return np.array(
        [n_steps, n_steps * n_flat / len(samples), n_steps * treble, n_middling, n_loud, n_lost.sum() / STEP]
    )


def clipping(sums: np.ndarray) -> str | None:
    """Describe the fault if the sums show too much clipping."""
    if (share := sums[_CLIPPED] / sums[_STEPS]) > _MAX_CLIPPED:
        return f"heavy clipping: {share:.0%} of the speech is cut off at its peaks; lower the recording level"
    return None


def wrong_law(sums: np.ndarray) -> str | None:
    """Describe the fault if the sums show the wrong law of G.711, which skips the middling sample sizes."""
    if sums[_N_LOUD] > max(sums[_N_MIDDLING], sums[_STEPS] / 10):
        return "the speech is distorted, as when A-law is taken for mu-law or the reverse, or is far too loud"
    return None


def no_treble(sums: np.ndarray) -> str | None:
    """Describe the fault if the sums show that the line has lost its treble."""
    if sums[_TREBLE] / sums[_STEPS] < _MIN_TREBLE:
        return "the speech has nothing near 3 kHz: its rate is stated too low, or was once too low"
    return None


def loss(sums: np.ndarray, limit: float) -> str | None:
    """Describe the fault if the sums show too many lost packets."""
    if (share := sums[_LOST] / (sums[_LOST] + sums[_STEPS])) > limit:
        return f"heavy packet loss: {share:.0%} of the speech is missing"
    return None
