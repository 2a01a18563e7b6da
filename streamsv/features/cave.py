"""The CAVE paper's front ends (its section 4.2), for digits. Unlike the others, they see every frame."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit
from scipy.fft import rfft

from streamsv.features.framing import HOP
from streamsv.features.spectrum import cosine_transform, mel_filters, power_of
from streamsv.matmul import affine, pack

LATEST_BLOCKS = 205
"""Samples in a frame: 25.6 ms."""
REACH = 4
"""Frames on each side that a delta-delta depends on."""

_PRE_EMPHASIS = np.float32(0.97)
_N_FILTERS = 20
_LPC_ORDER = 16
_FLOOR = 1e3
_HAMMING = np.hamming(LATEST_BLOCKS).astype(np.float32)
_MEL = pack(mel_filters(_N_FILTERS, 0, 4000), np.full(_N_FILTERS, _FLOOR))
_SPEECH_RANGE = 4.6  # nats of energy, 20 dB: frames further under the loudest stay out of the mean


@njit(cache=True, fastmath=True)
def _frames(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n_frames = max((len(samples) - 1 - LATEST_BLOCKS) // HOP + 1, 0)
    frames = np.zeros((n_frames, 256), np.float32)
    energies = np.empty(n_frames, np.float32)
    emphasised = samples[1:].astype(np.float32) - _PRE_EMPHASIS * samples[:-1].astype(np.float32)
    for t in range(n_frames):
        frame = frames[t]
        source = emphasised[t * HOP :]
        energy = np.float32(_FLOOR)
        for i in range(LATEST_BLOCKS):
            frame[i] = source[i] * _HAMMING[i]
            energy += frame[i] ** 2
        energies[t] = np.log(energy)
    return frames, energies


@njit(cache=True, fastmath=True)
def _lpcc(frames: np.ndarray, n_cepstra: int) -> np.ndarray:
    """Compute the autocorrelation, Levinson's recursion, and then the cepstrum of the all-pole filter."""
    cepstra = np.empty((len(frames), n_cepstra), np.float32)
    r = np.empty(_LPC_ORDER + 1)
    a = np.empty(_LPC_ORDER + 1)
    before = np.empty(_LPC_ORDER + 1)
    for t in range(len(frames)):
        for lag in range(_LPC_ORDER + 1):
            frame = frames[t]
            later = frames[t, lag:]
            total = np.float32(0)
            for i in range(LATEST_BLOCKS):
                total += frame[i] * later[i]
            r[lag] = total
        error = r[0] * 1.0001 + _FLOOR / 100
        for order in range(1, _LPC_ORDER + 1):
            reflection = r[order]
            for k in range(1, order):
                before[k] = a[k]
                reflection -= a[k] * r[order - k]
            a[order] = reflection / error
            for k in range(1, order):
                a[k] -= a[order] * before[order - k]
            error *= 1 - a[order] ** 2
        for n in range(1, n_cepstra + 1):
            total64 = 0.0
            for k in range(1, n):
                total64 += k * cepstra[t, k - 1] * a[n - k]
            cepstra[t, n - 1] = a[n] + total64 / n
    return cepstra


@njit(cache=True, fastmath=True)
def speech_mean(statics: np.ndarray) -> np.ndarray:
    """Return the mean of the louder frames, for CMS that does not depend on how long the pauses were."""
    least = statics[:, 0].max() - _SPEECH_RANGE
    total = np.zeros(statics.shape[1])
    count = 0
    for t in range(len(statics)):
        if statics[t, 0] >= least:
            count += 1
            for i in range(len(total)):
                total[i] += statics[t, i]
    return (total / count).astype(np.float32)


@njit(cache=True, fastmath=True)
def with_deltas(statics: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Subtract `mean`, and append deltas and delta-deltas over five frames each. The end frames are repeated."""
    n_frames, width = statics.shape
    last = len(statics) - 1
    x = np.empty((n_frames, 3 * width), np.float32)
    x[:, :width] = statics - mean
    for source in (0, width):
        for t in range(n_frames):
            near = (x[min(t + 1, last)], x[max(t - 1, 0)])
            far = (x[min(t + 2, last)], x[max(t - 2, 0)])
            for i in range(source, source + width):
                x[t, width + i] = (near[0][i] - near[1][i] + 2 * (far[0][i] - far[1][i])) / 10
    return x


@dataclass(frozen=True, eq=False)
class FrontEnd:
    """The features of the digits' HMMs."""

    lpcc: np.ndarray
    """LPCC, or else MFCC."""
    n_cepstra: np.ndarray
    """From 12 to 16."""

    @cached_property
    def _dct(self) -> np.ndarray:
        return cosine_transform(_N_FILTERS, int(self.n_cepstra))

    def statics(self, samples: np.ndarray) -> np.ndarray:
        """Return the log energy and cepstra of each whole frame, HOP apart.

        The first sample only serves pre-emphasis.
        """
        frames, energies = _frames(samples)
        n_cepstra = int(self.n_cepstra)
        if self.lpcc:
            return np.column_stack([energies, _lpcc(frames, n_cepstra)])
        bands = np.log(affine(power_of(rfft(frames), 129), _MEL)[:, :_N_FILTERS])
        return np.column_stack([energies, affine(bands, self._dct)[:, :n_cepstra]])
