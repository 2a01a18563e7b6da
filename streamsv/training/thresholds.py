"""From rehearsed scores to weights that make them likelihood ratios, and to thresholds that keep a promise."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from streamsv.verify.calibration import RATES, normal_bound
from streamsv.verify.policy import Policy

_SAME_SEX = 0.5  # of pairs of speakers; false accepts come from these, and the promise is about them
_MIN_ERRORS = 5  # pairs of speakers expected to be confused, for a rate to count as measured
_TAIL_SLOPE = 1.5  # rise of the threshold, for each factor of e below the lowest measured rate


@dataclass(frozen=True)
class CalibrationReport:
    """What a calibration can stand behind."""

    n_speakers: int
    lowest_rate: float | None
    """The lowest false-accept rate that so many speakers measure. Thresholds below it are extrapolated."""
    clients_accepted: float
    """The share of genuine calls accepted at the default rate."""


@dataclass(frozen=True)
class Looks:
    """One of each for every look at every claim on every call. Speakers are numbered from 0."""

    call: np.ndarray
    caller: np.ndarray
    claim: np.ndarray

    @property
    def target(self) -> np.ndarray:
        return self.caller == self.claim


def fit_weights(x: np.ndarray, target: np.ndarray, prior: np.ndarray, n_speakers: int) -> np.ndarray:
    """Fit weights that make `x @ weights` an LLR. With few speakers they stay near `prior`."""
    if target.all() or not target.any():
        return prior
    sign = np.where(target, 1, -1)
    share = np.where(target, 0.5 / target.sum(), 0.5 / (~target).sum())
    pull = 0.02 / n_speakers * np.square(x).mean(0) + 1e-9

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margin = sign * (x @ weights)
        moved = weights - prior
        gradient = 2 * pull * moved - (share * sign * special.expit(-margin)) @ x
        return share @ np.logaddexp(0, -margin) + pull @ moved**2, gradient

    return optimize.minimize(cost, prior, jac=True, method="BFGS").x


def fit_shortfall(llrs: np.ndarray, looks: Looks, positions: np.ndarray) -> float:
    """Return how far genuine calls' lowest ratios lie below a true likelihood ratio's, at the worst count of blocks."""
    rate = Policy().false_reject_rate
    groups = (llrs[looks.target & (np.minimum(positions // 4, 4) == group)] for group in range(5))
    lowest = min((np.quantile(own, rate) for own in groups if len(own)), default=0)
    return max(-normal_bound(rate) - float(lowest), 0)


def fit_thresholds(
    llrs: np.ndarray, looks: Looks, confidence: float = 0.9, one_look: bool = False
) -> tuple[np.ndarray, CalibrationReport]:
    """Fit, for each rate, what so few impostors reach at any look, with a margin for the luck of the draw."""
    n_speakers = int(max(looks.claim.max(), looks.caller.max())) + 1
    _, first, trial = np.unique(looks.call * n_speakers + looks.claim, return_index=True, return_inverse=True)
    peaks = np.full(len(first), -np.inf)
    np.maximum.at(peaks, trial, llrs)
    genuine = peaks[looks.target[first]]
    order = np.argsort(-peaks)
    impostors = order[~looks.target[first[order]]]
    rng = np.random.default_rng(0)
    draws = []
    for _ in range(200):
        times_drawn = rng.poisson(1, n_speakers) + 1e-6
        passed = (times_drawn[looks.caller[first[impostors]]] * times_drawn[looks.claim[first[impostors]]]).cumsum()
        draws.append(peaks[impostors[np.searchsorted(passed, _SAME_SEX * RATES * passed[-1])]])
    thresholds = np.quantile(draws, confidence, axis=0)
    measured = _SAME_SEX * RATES * n_speakers**2 / 2 >= _MIN_ERRORS
    if measured.any():
        lowest = int(measured.argmax())
        extrapolated = thresholds[lowest] + _TAIL_SLOPE * np.log(RATES[lowest] / RATES)
    elif one_look:  # no true log-likelihood ratio with a normal distribution lets more than this through
        extrapolated = np.array([normal_bound(_SAME_SEX * rate) for rate in RATES])
    else:  # and none at all lets more than this through, however often it is looked at
        extrapolated = -np.log(_SAME_SEX * RATES)
    thresholds = np.maximum(np.where(measured, thresholds, np.maximum(thresholds, extrapolated)), 0)
    accepted = float((genuine >= np.interp(Policy().false_accept_rate, RATES, thresholds)).mean())
    return thresholds, CalibrationReport(n_speakers, float(RATES[lowest]) if measured.any() else None, accepted)
