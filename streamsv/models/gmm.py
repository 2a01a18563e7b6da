"""Gaussian mixtures with diagonal covariances: likelihoods, sufficient statistics and MAP-adapted scoring."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from streamsv.matmul import LANES, affine, pack

_NEGLIGIBLE = np.float32(-20)  # a centre further below the best, in nats, counts as this far


@njit(cache=True)
def _with_squares(x: np.ndarray) -> np.ndarray:
    n_frames, n_features = x.shape
    both = np.empty((n_frames, 2 * n_features), np.float32)
    for t in range(n_frames):
        for i in range(n_features):
            both[t, i] = x[t, i]
            both[t, n_features + i] = x[t, i] ** 2
    return both


@njit(cache=True)
def _columns(matrix: np.ndarray, first: int, count: int) -> np.ndarray:
    """Return `count` columns of a matrix from `first` on, as rows."""
    out = np.empty((count, len(matrix)), np.float32)
    for t in range(len(matrix)):
        row = matrix[t, first:]
        for c in range(count):
            out[c, t] = row[c]
    return out


@njit(cache=True, fastmath=True)
def _to_posteriors(joint: np.ndarray) -> float:
    """Turn log densities (n_centres, n_frames) into posteriors in place; return the frames' total log-likelihood."""
    n_centres, n_frames = joint.shape
    best = joint[0].copy()
    total = np.zeros(n_frames, np.float32)
    one = np.float32(1)
    for c in range(n_centres):
        for t in range(n_frames):
            best[t] = max(best[t], joint[c, t])
    for c in range(n_centres):
        for t in range(n_frames):
            # exp as the 32nd power of a short series: unlike the library's, it runs on several frames at once
            x = max(joint[c, t] - best[t], _NEGLIGIBLE) * np.float32(1 / 32)
            y = one + x * (one + x * (np.float32(1 / 2) + x * (np.float32(1 / 6) + x * np.float32(1 / 24))))
            for _ in range(5):
                y *= y
            joint[c, t] = y
            total[t] += y
    share = one / total
    for c in range(n_centres):
        for t in range(n_frames):
            joint[c, t] *= share[t]
    return (best + np.log(total)).sum()


@njit(cache=True)
def _log_likelihoods(x: np.ndarray, packed: np.ndarray, n_mixtures: int, n_centres: int) -> np.ndarray:
    joint = affine(_with_squares(x), packed)
    totals = np.zeros(n_mixtures)
    for m in range(n_mixtures):
        totals[m] = _to_posteriors(_columns(joint, m * n_centres, n_centres))
    return totals


@njit(cache=True, fastmath=True)
def _best_densities(x: np.ndarray, packed: np.ndarray, n_mixtures: int, n_centres: int) -> np.ndarray:
    best = np.empty((len(x), n_mixtures), np.float32)
    for start in range(0, len(x), 48):
        for t, joint in enumerate(affine(_with_squares(x[start : start + 48]), packed)):
            row = best[start + t]
            row[:] = -1e30
            for c in range(n_centres):
                centres = joint[c * n_mixtures :]
                for m in range(n_mixtures):
                    row[m] = max(row[m], centres[m])
    return best


@njit(cache=True)
def _accumulate(x: np.ndarray, packed: np.ndarray, sums: np.ndarray) -> None:
    both = _with_squares(x)
    n_centres, width = sums.shape
    posteriors = _columns(affine(both, packed), 0, n_centres)
    _to_posteriors(posteriors)
    frames = np.zeros((-(-width // LANES), len(x) + 1, LANES), np.float32)  # 1 and the moments, laid out as `pack` does
    frames[0, :-1, 0] = 1
    for i in range(1, width):
        for t in range(len(x)):
            frames[i // LANES, t, i % LANES] = both[t, i - 1]
    weighted = affine(posteriors, frames)
    for c in range(n_centres):
        for i in range(width):
            sums[c, i] += weighted[c, i]


@njit(cache=True, fastmath=True)
def _recentre(statistics: np.ndarray, means: np.ndarray, variances: np.ndarray, n_moved: int) -> np.ndarray:
    bias = np.zeros(means.shape[1], np.float32)
    for i in range(n_moved):
        pull = weight = 0.0
        for c in range(len(means)):
            pull += (statistics[c, 0] * means[c, i] - statistics[c, 1 + i]) / variances[c, i]
            weight += statistics[c, 0] / variances[c, i]
        bias[i] = pull / weight
        for c in range(len(means)):
            statistics[c, 1 + i] += statistics[c, 0] * bias[i]
    return bias


@dataclass(frozen=True, eq=False)
class Gmm:
    """One mixture, or a stack of them: weights ([n_mixtures,] n_centres); means and variances (..., n_features)."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @cached_property
    def _packed(self) -> np.ndarray:
        """A centre's weighted log density (eq. 4) is linear in a frame and its square."""
        means, variances = (a.reshape(-1, a.shape[-1]).astype(float) for a in (self.means, self.variances))
        constants = np.log(self.weights.ravel()) - (np.log(2 * np.pi * variances) + means**2 / variances).sum(1) / 2
        return pack(np.hstack([means / variances, -0.5 / variances]).T, constants)

    @cached_property
    def _packed_by_centre(self) -> np.ndarray:
        return Gmm(*(array.swapaxes(0, 1) for array in (self.weights, self.means, self.variances)))._packed

    def log_likelihoods(self, x: np.ndarray) -> np.ndarray:
        """Return each mixture's sum of log p(frame) over float32 frames (n_frames, n_features)."""
        n_centres = self.weights.shape[-1]
        return _log_likelihoods(x, self._packed, self.weights.size // n_centres, n_centres)

    def best_densities(self, x: np.ndarray) -> np.ndarray:
        """Return the weighted log density of each mixture's best centre, as (n_frames, n_mixtures)."""
        return _best_densities(x, self._packed_by_centre, *self.weights.shape)

    def no_statistics(self) -> np.ndarray:
        return np.zeros((len(self.weights), 1 + self.means.shape[1]), np.float32)

    def accumulate(self, x: np.ndarray, statistics: np.ndarray) -> None:
        """Add to each centre's row its posteriors (eq. 3) over the frames, then the frames weighted by them."""
        _accumulate(x, self._packed, statistics)

    def recentre(self, statistics: np.ndarray, n_moved: int) -> np.ndarray:
        """Add in place, and return, the best bias of the first `n_moved` features by one step of eq. 2."""
        return _recentre(statistics, self.means, self.variances, n_moved)

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each centre's share of the frames (n_centres, 1), and its weighted sums and sums of squares."""
        n_features = x.shape[1]
        sums = np.zeros((len(self.weights), 1 + 2 * n_features))
        for start in range(0, len(x), 256):
            _accumulate(x[start : start + 256], self._packed, sums)
        return sums[:, :1], sums[:, 1 : 1 + n_features], sums[:, 1 + n_features :]

    def map_shift(self, statistics: np.ndarray, relevance: float) -> np.ndarray:
        """Return how far MAP adaptation moves each mean, as (n_centres, n_features)."""
        counts = statistics[..., :1]
        sums = statistics[..., 1 : 1 + self.means.shape[1]]
        return (sums - counts * self.means) / (counts + relevance)

    def speaker(self, statistics: np.ndarray, relevance: float = 16) -> np.ndarray:
        """MAP-adapt the means to a speaker's statistics.

        The result's dot product with a call's statistics is log p(call | speaker) - log p(call | this mixture), with
        each frame shared among the centres as this mixture shares it. So a call is summed up before anyone is claimed.
        """
        return self.shifted(self.map_shift(statistics, relevance))

    def shifted(self, shift: np.ndarray) -> np.ndarray:
        """Return what `speaker` does, for means that are moved by `shift`."""
        slope = shift / self.variances
        constant = -(slope * (self.means + shift / 2)).sum(-1, keepdims=True)
        return np.concatenate([constant, slope], -1).astype(np.float32)
