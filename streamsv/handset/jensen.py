"""The Jensen difference: how far the handsets' likelihoods are from being all alike."""

import numpy as np


def handset_probabilities(mean_log_likelihoods: np.ndarray) -> np.ndarray:
    """Return eq. 10's alpha, along the last axis."""
    likelihoods = np.exp(mean_log_likelihoods - mean_log_likelihoods.max(-1, keepdims=True))
    return likelihoods / likelihoods.sum(-1, keepdims=True)


def entropy(z: np.ndarray) -> np.ndarray:
    """Return eq. 8's entropy, in nats."""
    return -(z * np.log(np.maximum(z, 1e-300))).sum(-1)


def jensen_difference(alpha: np.ndarray) -> np.ndarray:
    """Return eq. 7's difference between alpha and the vector whose elements are all equal."""
    n_handsets = alpha.shape[-1]
    return entropy((alpha + 1 / n_handsets) / 2) - (entropy(alpha) + np.log(n_handsets)) / 2
