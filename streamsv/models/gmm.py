"""Gaussian mixtures with diagonal covariances: likelihoods, sufficient statistics and MAP-adapted scoring."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from streamsv.matmul import affine, pack

_NEGLIGIBLE = np.float32(-9)  # a centre this far below the best, in nats, has a posterior under 0.0002


@njit(cache=True)
def _with_squares(x: np.ndarray) -> np.ndarray:
    n_frames, n_features = x.shape
    both = np.empty((n_frames, 2 * n_features), np.float32)
    for t in range(n_frames):
        for i in range(n_features):
            both[t, i], both[t, n_features + i] = x[t, i], x[t, i] ** 2
    return both


@njit(cache=True, fastmath=True)
def _to_posteriors(joint: np.ndarray) -> float:
    """Turn one frame's log densities, one for each centre, into posteriors in place; return its log-likelihood."""
    best, total = joint[0], np.float32(0)
    for c in range(len(joint)):
        best = max(best, joint[c])
    for c in range(len(joint)):
        joint[c] = np.exp(joint[c] - best) if joint[c] - best > _NEGLIGIBLE else 0
        total += joint[c]
    for c in range(len(joint)):
        joint[c] /= total
    return best + np.log(total)


@njit(cache=True)
def _log_likelihoods(x: np.ndarray, packed: np.ndarray, n_mixtures: int, n_centres: int) -> np.ndarray:
    totals = np.zeros(n_mixtures)
    for joint in affine(_with_squares(x), packed):
        for m in range(n_mixtures):
            totals[m] += _to_posteriors(joint[m * n_centres : (m + 1) * n_centres])
    return totals


@njit(cache=True, fastmath=True)
def _accumulate(x: np.ndarray, packed: np.ndarray, sums: np.ndarray) -> None:
    both = _with_squares(x)
    joint = affine(both, packed)
    for t in range(len(x)):
        _to_posteriors(joint[t, : len(sums)])
        for c in range(len(sums)):
            posterior = joint[t, c]
            if posterior > 0:
                moments, frame = sums[c, 1:], both[t]
                sums[c, 0] += posterior
                for i in range(len(moments)):
                    moments[i] += posterior * frame[i]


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

    def log_likelihoods(self, x: np.ndarray) -> np.ndarray:
        """For each mixture, the sum of log p(frame) over float32 frames (n_frames, n_features)."""
        n_centres = self.weights.shape[-1]
        return _log_likelihoods(x, self._packed, self.weights.size // n_centres, n_centres)

    def no_statistics(self) -> np.ndarray:
        return np.zeros((len(self.weights), 1 + self.means.shape[1]), np.float32)

    def accumulate(self, x: np.ndarray, statistics: np.ndarray) -> None:
        """Add to each centre's row its posteriors (eq. 3) over the frames, then the frames weighted by them."""
        _accumulate(x, self._packed, statistics)

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each centre's share of the frames (n_centres, 1), and its weighted sums of them and of their squares."""
        n_features = x.shape[1]
        sums = np.zeros((len(self.weights), 1 + 2 * n_features))
        for start in range(0, len(x), 4096):
            _accumulate(x[start : start + 4096], self._packed, sums)
        return sums[:, :1], sums[:, 1 : 1 + n_features], sums[:, 1 + n_features :]

    def speaker(self, statistics: np.ndarray, relevance: float = 16) -> np.ndarray:
        """MAP-adapt the means to a speaker's statistics.

        The result's dot product with a call's statistics is log p(call | speaker) - log p(call | this mixture), with
        each frame shared among the centres as this mixture shares it. So a call is summed up before anyone is claimed.
        """
        counts, sums = statistics[..., :1], statistics[..., 1:]
        shift = (sums - counts * self.means) / (counts + relevance)
        slope = shift / self.variances
        constant = -(slope * (self.means + shift / 2)).sum(-1, keepdims=True)
        return np.concatenate([constant, slope], -1).astype(np.float32)
