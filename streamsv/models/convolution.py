"""The voice encoder's two-dimensional front: causal convolutions over steps and bands.

Its weights are shared between bands, so what it learns of one voice's harmonics and formants holds for a higher voice.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from streamsv.matmul import affine, pack

KERNEL = 3
"""Steps, and bands, that each convolution covers."""


@njit(cache=True, fastmath=True)
def _convolve(x: np.ndarray, past: np.ndarray, packed: np.ndarray, stride: int) -> np.ndarray:
    """Apply one rectified layer to `x` (n_steps, n_bands, n_channels). It is residual if it keeps that shape.

    `past` (KERNEL - 1, (n_bands + 2) * n_channels) holds the steps before, between two bands of zeros, and is moved on.
    """
    n_steps, n_bands, n_channels = x.shape
    padded = np.zeros((len(past) + n_steps, past.shape[1]), np.float32)
    for t in range(len(padded)):
        source = past[t] if t < len(past) else x[t - len(past)].ravel()
        target = padded[t] if t < len(past) else padded[t, n_channels:]
        for i in range(len(source)):
            target[i] = source[i]
    for t in range(len(past)):
        for i in range(past.shape[1]):
            past[t, i] = padded[n_steps + t, i]

    n_places = n_bands // stride
    width = KERNEL * n_channels
    patches = np.empty((n_steps * n_places, KERNEL * width), np.float32)
    for t in range(n_steps):
        for place in range(n_places):
            for tap in range(KERNEL):
                source = padded[t + tap, place * stride * n_channels :]
                target = patches[t * n_places + place, tap * width :]
                for i in range(width):
                    target[i] = source[i]

    out = affine(patches, packed)
    values = out.ravel()
    inputs = x.ravel()
    if stride == 1 and out.shape[1] == n_channels:
        for i in range(len(values)):
            values[i] = inputs[i] + max(values[i], np.float32(0))
    else:
        for i in range(len(values)):
            values[i] = max(values[i], np.float32(0))
    return out.reshape(n_steps, n_places, -1)


@dataclass(frozen=True, eq=False)
class Convolutions:
    """A stack of layers. The first has a step's frames as its channels."""

    channels: np.ndarray
    """(n_layers + 1,): of the input and then of each layer, which has a multiple of 16."""
    bands: np.ndarray
    """(n_layers + 1,): likewise. A layer keeps the bands or halves them."""
    weights: np.ndarray
    """Each layer's float32 matrix (KERNEL * KERNEL * channels in + 1, channels out), flattened and joined."""

    @cached_property
    def _layers(self) -> list[tuple[np.ndarray, int]]:
        """Each layer's packed weights and its stride."""
        sizes = (KERNEL**2 * self.channels[:-1] + 1) * self.channels[1:]
        pieces = np.split(self.weights, sizes.cumsum()[:-1])
        matrices = [piece.reshape(-1, n_out) for piece, n_out in zip(pieces, self.channels[1:], strict=True)]
        strides = (self.bands[:-1] // self.bands[1:]).tolist()
        return [(pack(matrix[:-1], matrix[-1]), stride) for matrix, stride in zip(matrices, strides, strict=True)]

    def no_history(self) -> list[np.ndarray]:
        widths = (self.bands[:-1] + 2) * self.channels[:-1]
        return [np.zeros((KERNEL - 1, width), np.float32) for width in widths]

    def extend(self, rows: np.ndarray, history: list[np.ndarray]) -> np.ndarray:
        """Return `rows` (n_steps, ...), which begin with each frame's bands, with the last layer's outputs appended."""
        n_frames = self.channels[0]
        n_bands = self.bands[0]
        x = rows[:, : n_frames * n_bands].reshape(-1, n_frames, n_bands).transpose(0, 2, 1).copy()
        for (packed, stride), past in zip(self._layers, history, strict=True):
            x = _convolve(x, past, packed, stride)
        return np.concatenate([rows, x.reshape(len(rows), -1)], 1)
