"""Expectation-maximisation for mixtures, and for the transformation that undoes a handset."""

import numpy as np

from streamsv.models.gmm import Gmm

MAX_FRAMES = 150_000
"""More frames than this (25 minutes of speech) no longer improve 64 centres, so they are sampled."""

_VARIANCE_FLOOR = 0.01  # of the data's own


def thinned(frames: np.ndarray) -> np.ndarray:
    """Return no more of the frames than fitting needs."""
    return np.ascontiguousarray(frames[:: -(-len(frames) // MAX_FRAMES)])


def reestimate(gmm: Gmm, frames: np.ndarray, floor: np.ndarray) -> Gmm:
    """Take one step of EM. A centre that no frame chose stays where it is."""
    counts, sums, squares = gmm.moments(frames)
    counts = counts + 1e-3
    means = (sums + 1e-3 * gmm.means) / counts
    variances = (squares + 1e-3 * (gmm.variances + gmm.means**2)) / counts - means**2
    return Gmm(counts[:, 0] / counts.sum(), means, np.maximum(variances, floor))


def fit_gmm(frames: np.ndarray, n_centres: int = 64, seed: int = 0) -> Gmm:
    """Grow a mixture from one centre, splitting each in two between rounds of EM. `n_centres` is a power of two."""
    frames = thinned(frames)
    rng = np.random.default_rng(seed)
    variance = frames.var(0, dtype=float) + 1e-6
    gmm = Gmm(np.ones(1), frames.mean(0, dtype=float)[None], variance[None])
    while len(gmm.weights) < n_centres:
        nudge = 0.2 * np.sqrt(gmm.variances) * rng.standard_normal(gmm.means.shape)
        means = np.vstack([gmm.means - nudge, gmm.means + nudge])
        gmm = Gmm(np.tile(gmm.weights, 2) / 2, means, np.tile(gmm.variances, (2, 1)))
        for _ in range(10 if len(gmm.weights) == n_centres else 4):
            gmm = reestimate(gmm, frames, _VARIANCE_FLOOR * variance)
    return gmm


def fit_transform(clean: Gmm, frames: np.ndarray, first_order: bool = False) -> np.ndarray:
    """Fit eq. 1's scale and bias, as (2, n_features), that make distorted `frames` likeliest under `clean`.

    The bias is eq. 2. With `first_order` the scale is fitted too, with its Jacobian; otherwise it is 1.
    """
    frames = thinned(frames)
    precisions = 1 / clean.variances
    scale = np.ones(frames.shape[1])
    bias = clean.weights @ clean.means - frames.mean(0, dtype=float)
    for _ in range(8):
        counts, sums, squares = clean.moments((scale * frames + bias).astype(np.float32))
        weight = (counts * precisions).sum(0)
        heard = (sums * precisions).sum(0) / weight
        wanted = (counts * clean.means * precisions).sum(0) / weight
        stretch = 1.0
        if first_order:
            spread = (squares * precisions).sum(0) - weight * heard**2
            agreement = (sums * clean.means * precisions).sum(0) - weight * heard * wanted
            stretch = (agreement + np.sqrt(agreement**2 + 4 * spread * len(frames))) / (2 * spread)
        scale = stretch * scale
        bias = stretch * (bias - heard) + wanted
    return np.array([scale, bias], np.float32)
