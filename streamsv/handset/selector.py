"""The handset selector with out-of-handset rejection, and its early decision on a live call."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamsv.handset.jensen import handset_probabilities, jensen_difference
from streamsv.models.gmm import Gmm

UNKNOWN = "unknown"
N_SHAPE = 10
"""The first cepstra, which hold a spectrum's broad shape. The finer ones tell more of the voice than of the handset."""

EARLIEST_FRAMES = 150
LATEST_FRAMES = 250
"""The decision is forced by the block that passes this count, which ends before 3 s of speech."""
_CLEAR_FIT = 0.5  # an early decision needs a misfit under this share of the limit


def residual_bias(gmm: Gmm, frames: np.ndarray) -> np.ndarray:
    """Return how far the first N_SHAPE cepstra would have to move to fit `gmm` best, by one step of eq. 2."""
    statistics = gmm.no_statistics()
    gmm.accumulate(frames, statistics)
    return gmm.recentre(statistics, N_SHAPE)[:N_SHAPE]


@dataclass(frozen=True, eq=False)
class Handsets:
    """The seen handsets: a model's `handsets` part."""

    names: np.ndarray
    gmms: Gmm
    """One mixture for each handset."""
    transforms: np.ndarray
    """(n_handsets + 1, 2, n_features): eq. 1's scale and bias for each handset, then the global ones."""
    phi: np.ndarray
    """Eq. 6's threshold on the Jensen difference."""
    whitener: np.ndarray
    """(N_SHAPE, N_SHAPE): a residual bias times this has a squared length, its misfit, under 1 on most seen calls."""
    nearness: np.ndarray
    """Most calls of one voice on one handset have whitened biases within this distance of each other."""

    @cached_property
    def each(self) -> list[Gmm]:
        return [Gmm(*arrays) for arrays in zip(self.gmms.weights, self.gmms.means, self.gmms.variances, strict=True)]


@dataclass(frozen=True, eq=False)
class Handset:
    """What the selector made of a call."""

    nearest: int
    """Eq. 5's choice."""
    jensen: float
    misfit: float
    seen: bool
    """The Jensen difference reaches phi (eq. 6), and the misfit is at most 1."""
    signature: np.ndarray
    """The call's own bias toward clean speech, whitened, in units of `Handsets.nearness`."""
    shares: np.ndarray
    """Eq. 10's alpha."""


def same_handset(signature: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Say whether calls lie as close as two on one handset do, along the last axis.

    It holds for unseen handsets too.
    """
    return np.square(signature - other).sum(-1) <= 1


class Selector:
    """One call's running log-likelihoods, and its frames until the handset is decided."""

    def __init__(self, handsets: Handsets, phi: float) -> None:
        self._handsets = handsets
        self._phi = phi
        self._totals = np.zeros(len(handsets.names))
        self._leader = -1
        self.frames = np.empty((0, handsets.transforms.shape[-1]), np.float32)

    def hear(self, frames: np.ndarray) -> Handset | None:
        """Take frames, and decide once one handset has led twice running and clearly fits, or time is up."""
        self.frames = np.concatenate([self.frames, frames])
        self._totals += self._handsets.gmms.log_likelihoods(frames)
        previous = self._leader
        self._leader = int(self._totals.argmax())
        if len(self.frames) >= LATEST_FRAMES:
            return self.decide()
        if len(self.frames) >= EARLIEST_FRAMES and self._leader == previous:
            handset = self.decide()
            if handset.seen and handset.misfit < _CLEAR_FIT:
                return handset
        return None

    def decide(self) -> Handset:
        """Apply eq. 5 to 10 and the test of fit to the frames so far."""
        handsets = self._handsets
        nearest = self._leader
        shares = handset_probabilities(self._totals / len(self.frames))
        jensen = float(jensen_difference(shares))
        residual = residual_bias(handsets.each[nearest], self.frames)
        misfit = float(np.square(residual @ handsets.whitener).sum())
        signature = (handsets.transforms[nearest, 1, :N_SHAPE] + residual) @ handsets.whitener / handsets.nearness
        seen = jensen >= self._phi and misfit <= 1
        return Handset(nearest, jensen, misfit, seen, signature.astype(np.float32), shares)
