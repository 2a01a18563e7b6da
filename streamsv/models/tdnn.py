"""A small causal TDNN with pooled statistics. The voice encoder and the speech gate are two sizes of it.

Each row is extended by the outputs of any convolutional front. With the one before it, it goes through a first layer;
then residual layers that each look at three steps, a dilation apart; then a wide layer whose sums and sums of squares
are all that is kept. Weights end in a row of biases.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from streamsv.matmul import affine, pack
from streamsv.models.convolution import Convolutions

VARIANCE_FLOOR = 1e-3


@njit(cache=True)
def _taps(x: np.ndarray, past: np.ndarray, n_taps: int, dilation: int) -> np.ndarray:
    """Splice each row of `x` with those `dilation` apart before it. `past` holds what came before, and is moved on."""
    n_rows, width = x.shape
    out = np.empty((n_rows, n_taps * width), np.float32)
    for t in range(n_rows):
        for tap in range(n_taps):
            at = t - (n_taps - 1 - tap) * dilation
            source = x[at] if at >= 0 else past[at]
            target = out[t, tap * width :]
            for i in range(width):
                target[i] = source[i]
    for t in range(len(past)):
        at = n_rows - len(past) + t
        source = x[at] if at >= 0 else past[at]
        for i in range(width):
            past[t, i] = source[i]
    return out


@njit(cache=True, fastmath=True)
def _activate(hidden: np.ndarray, linear: np.ndarray, norm: np.ndarray) -> None:
    for t in range(len(hidden)):
        for i in range(hidden.shape[1]):
            hidden[t, i] += max(linear[t, i], np.float32(0)) * norm[0, i] + norm[1, i]


@njit(cache=True, fastmath=True)
def _pool(
    rows: np.ndarray,
    last_row: np.ndarray,
    history: np.ndarray,
    centre: np.ndarray,
    first: np.ndarray,
    layers: np.ndarray,
    dilations: np.ndarray,
    norms: np.ndarray,
    top: np.ndarray,
) -> np.ndarray:
    hidden = np.zeros((len(rows), norms.shape[2]), np.float32)
    _activate(hidden, affine(_taps(rows - centre, last_row, 2, 1), first), norms[0])
    for n in range(len(layers)):
        _activate(hidden, affine(_taps(hidden, history[n], 3, dilations[n]), layers[n]), norms[n + 1])
    wide = affine(hidden, top)
    width = wide.shape[1]
    pooled = np.zeros(1 + 2 * width, np.float32)
    pooled[0] = len(rows)
    sums = pooled[1 : 1 + width]
    squares = pooled[1 + width :]
    for t in range(len(wide)):
        for i in range(width):
            value = max(wide[t, i], np.float32(0))
            sums[i] += value
            squares[i] += value * value
    return pooled


@njit(cache=True, fastmath=True)
def moments_of(pooled: np.ndarray) -> np.ndarray:
    """Return the means and deviations (n, 2 * width) for pooled statistics (n, 1 + 2 * width)."""
    width = pooled.shape[1] // 2
    moments = np.empty((len(pooled), 2 * width), np.float32)
    for n in range(len(pooled)):
        share = np.float32(1) / pooled[n, 0]
        sums = pooled[n, 1:]
        squares = pooled[n, 1 + width :]
        for i in range(width):
            mean = sums[i] * share
            moments[n, i] = mean
            moments[n, width + i] = np.sqrt(
                max(squares[i] * share - mean * mean, np.float32(0)) + np.float32(VARIANCE_FLOOR)
            )
    return moments


@njit(cache=True)
def _project(pooled: np.ndarray, out: np.ndarray) -> np.ndarray:
    return affine(moments_of(pooled), out)


@dataclass(frozen=True, eq=False)
class Tdnn:
    """All arrays are float32 but `dilations`. The wide layer's width is a multiple of 16."""

    centre: np.ndarray
    """(row,): taken from every extended row."""
    first: np.ndarray
    """(2 * row + 1, channels)"""
    layers: np.ndarray
    """(n_layers, 3 * channels + 1, channels)"""
    dilations: np.ndarray
    norms: np.ndarray
    """(n_layers + 1, 2, channels): the scale and shift after each rectifier."""
    top: np.ndarray
    """(channels + 1, width)"""
    out: np.ndarray
    """(2 * width + 1, n_outputs): from the wide layer's means and deviations."""
    front: Convolutions | None = None

    @cached_property
    def _packed(self) -> tuple[np.ndarray, ...]:
        first, top, out, *layers = (pack(w[:-1], w[-1]) for w in (self.first, self.top, self.out, *self.layers))
        return out, self.centre, first, np.stack(layers), self.dilations, self.norms, top

    def no_history(self) -> list[np.ndarray]:
        """Return what a new stream has before its first row: that of the first layer, the residual ones, the front."""
        shape = len(self.layers), 2 * int(self.dilations.max()), self.norms.shape[2]
        front = self.front.no_history() if self.front else []
        return [np.zeros((1, len(self.centre)), np.float32), np.zeros(shape, np.float32), *front]

    def pool(self, rows: np.ndarray, history: list[np.ndarray]) -> np.ndarray:
        """Return the rows' count, then the wide layer's sums and sums of squares, and move `history` on.

        Such vectors add.
        """
        if self.front:
            rows = self.front.extend(rows, history[2:])
        return _pool(rows, history[0], history[1], *self._packed[1:])

    def project(self, pooled: np.ndarray) -> np.ndarray:
        """Return outputs (n, n_outputs) for pooled statistics (n, 1 + 2 * width)."""
        if pooled.shape[1] != len(self.out):
            raise ValueError("these statistics come from another network")
        return _project(pooled, self._packed[0])[:, : self.out.shape[1]]
