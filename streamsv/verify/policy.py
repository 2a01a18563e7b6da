"""The error rates that a user asks for, and the thresholds that keep them."""

from dataclasses import dataclass

import numpy as np

from streamsv.errors import InputError
from streamsv.handset.compensation import Approach
from streamsv.verify.calibration import APPROACHES, RATES, Calibration, normal_bound, threshold_at

FURTHER_TRY = 0.25
"""The share of the false-accept rate that a further try gets. Speech that may be echo counts as one."""


@dataclass(frozen=True)
class Policy:
    """What a user chooses. The rates are shares of whole calls."""

    false_accept_rate: float = 0.01
    approach: Approach = Approach.FUSED
    phi: float | None = None
    """Replaces the model's threshold on the Jensen difference."""
    false_reject_rate: float = 0.02

    def __post_init__(self) -> None:
        if not 0.0001 <= self.false_reject_rate <= 0.2:
            raise InputError(
                f"false_reject_rate must be from 0.0001 to 0.2 (0.02 is 2 %), not {self.false_reject_rate}"
            )
        if not RATES[0] <= self.false_accept_rate <= RATES[-1]:
            raise InputError(
                f"false_accept_rate must be from {RATES[0]} to {RATES[-1]} (0.01 is 1 %), not {self.false_accept_rate}"
            )
        if self.phi is not None and not 0 <= self.phi <= 1:
            raise InputError(f"phi must be from 0 to 1, not {self.phi}")


class Thresholds:
    """The LLRs at which a claim is accepted or rejected.

    `caution` is added to those for `accept`. A `share` is the part of the false-accept rate that one try may use.
    """

    def __init__(self, calibration: Calibration, policy: Policy, caution: float) -> None:
        self._calibration = calibration
        self._policy = policy
        self._caution = caution
        self.reject = -normal_bound(policy.false_reject_rate) - calibration.reject_margin
        """A voice under this is rejected, so that `false_reject_rate` holds however long the call is."""

    def accept(self, share: float = 1) -> float:
        """Return the threshold for a claim that was made before the caller spoke."""
        fitted = self._calibration.thresholds[APPROACHES.index(self._policy.approach)]
        return self.interpolate(fitted, share) + self._caution

    def accept_late(self, share: float = 1) -> float:
        """Return the threshold for a late claim, which is judged on two stretches of speech and has more looks."""
        fitted = self._calibration.late_thresholds
        if fitted is None or self._policy.approach is not Approach.FUSED:
            return self.accept(share / 2)
        return max(self.interpolate(fitted, share) + self._caution, self.accept(share))

    def interpolate(self, fitted: np.ndarray, share: float) -> float:
        """Return a threshold with no caution in it, from those that were fitted for each of RATES."""
        return threshold_at(fitted, share * self._policy.false_accept_rate)
