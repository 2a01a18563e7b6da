"""From raw scores to log-likelihood ratios, and from a false-accept rate to a threshold on them."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from streamsv.handset.compensation import Approach, Compensation

RATES = np.array([0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1])
"""The false-accept rates that have a fitted threshold. Users may ask for any rate between the ends."""

_UNFITTED_SHORTFALL = 4.5

COMPENSATIONS = list(Compensation)
APPROACHES = list(Approach)


def terms(score: np.ndarray, seconds: np.ndarray | float) -> np.ndarray:
    """Return what a scorer's weights multiply, along a new last axis.

    Slope and offset vary with the amount of speech.
    """
    out = np.ones((*np.shape(score), 4))
    out[..., 2] = np.minimum(np.maximum(seconds, 1), 30) ** -0.5
    out[..., 0], out[..., 1] = score, score * out[..., 2]
    return out


def normal_bound(rate: float) -> float:
    """Return how far a true, normally distributed log-likelihood ratio errs in at most this share of trials."""
    return NormalDist().inv_cdf(rate) ** 2 / 2


def threshold_at(thresholds: np.ndarray, false_accept_rate: float) -> float:
    """Interpolate between the thresholds fitted for RATES. Below the lowest rate, the LLR is taken at its word."""
    fitted = np.interp(np.log(false_accept_rate), np.log(RATES), thresholds)
    return float(fitted + max(0, np.log(RATES[0] / false_accept_rate)))


@dataclass(frozen=True, eq=False)
class Fusion:
    """How a further scorer, the second opinion or the digits, joins a ratio that we have already."""

    weights: np.ndarray
    """(5,): of that ratio, then of `terms` of the further score."""
    thresholds: np.ndarray
    """For each of RATES."""

    @classmethod
    def unfitted(cls, earlier: float, further: float) -> Self:
        """Return a starting point with these two weights, which accepts nobody."""
        return cls(np.array([earlier, further, 0, 0, 0]), np.full(len(RATES), 1e6))

    def llrs(self, earlier: np.ndarray, scores: np.ndarray, seconds: np.ndarray | float) -> np.ndarray:
        return self.weights[0] * earlier + (terms(scores, seconds) * self.weights[1:]).sum(-1)


@dataclass(frozen=True, eq=False)
class Calibration:
    """A model's `calibration` part."""

    network: np.ndarray
    """(4,): weights of `terms` of the network's normalised score."""
    gmm: np.ndarray
    """(len(COMPENSATIONS), 4): weights of `terms` of eq. 11's score, for the paper's systems."""
    fusion: np.ndarray
    """(len(COMPENSATIONS), 3): weights of the network's ratio, of the normalised GMM score and of 1."""
    thresholds: np.ndarray
    """(len(APPROACHES), len(RATES)): so few impostors pass it at any look of a whole call."""
    caution: np.ndarray
    """Added to the threshold while a site has no voices of its own to compare with, and less as they come."""
    late_thresholds: np.ndarray | None = None
    """(len(RATES),): like `thresholds`, for a late claim. Without them, such a claim gets half of the rate."""
    shortfall: np.ndarray | None = None
    """How far the lowest ratios of genuine calls lie below those of a true likelihood ratio."""

    @property
    def reject_margin(self) -> float:
        """The `shortfall`, or for a model that has none, what the first shipped one needed."""
        return _UNFITTED_SHORTFALL if self.shortfall is None else float(self.shortfall)

    def network_llrs(self, scores: np.ndarray, seconds: np.ndarray | float) -> np.ndarray:
        """Turn the network's normalised scores into its own log-likelihood ratios."""
        return (terms(scores, seconds) * self.network).sum(-1)

    def unfused(self, network_llrs: np.ndarray) -> np.ndarray:
        """Put the network's ratios on the fused scale, where the GMMs have no say."""
        slope, _, offset = self.fusion[COMPENSATIONS.index(Compensation.CMS)]
        return slope * network_llrs + offset
