"""What each of the paper's systems does to a call's features once its handset is decided."""

from enum import StrEnum

import numpy as np

from streamsv.handset.selector import UNKNOWN, Handset, Handsets


class Approach(StrEnum):
    """The paper's five systems, and ours: approach III's score fused with the network's."""

    BASELINE = "baseline"
    CMS = "cms"
    I = "I"  # noqa: E741
    II = "II"
    III = "III"
    FUSED = "fused"


class Compensation(StrEnum):
    NONE = "none"
    BIAS = "bias"
    GLOBAL_BIAS = "global_bias"
    CMS = "cms"


def compensation_for(approach: Approach, handset: Handset) -> Compensation:
    """The paper's Table 1."""
    if approach is Approach.BASELINE:
        return Compensation.NONE
    if approach is Approach.CMS:
        return Compensation.CMS
    if approach is Approach.I or handset.seen:
        return Compensation.BIAS
    return Compensation.GLOBAL_BIAS if approach is Approach.II else Compensation.CMS


def handset_name(approach: Approach, handsets: Handsets, handset: Handset) -> str:
    """Approach I rejects nothing."""
    return str(handsets.names[handset.nearest]) if handset.seen or approach is Approach.I else UNKNOWN


def transform(frames: np.ndarray, handsets: Handsets, handset: Handset, compensation: Compensation) -> np.ndarray:
    """Eq. 1. A call that goes to CMS gets the global bias here, for a voiceprint's models without CMS."""
    if compensation is Compensation.NONE:
        return frames
    scale, bias = handsets.transforms[handset.nearest if compensation is Compensation.BIAS else -1]
    return scale * frames + bias


class RunningCms:
    """Cepstral mean subtraction, with the mean of everything heard so far."""

    __slots__ = ("_count", "_total")

    def __init__(self) -> None:
        self._count, self._total = 0, np.float32(0)

    def subtract(self, frames: np.ndarray) -> np.ndarray:
        self._count += len(frames)
        self._total = self._total + frames.sum(0)
        return frames - self._total / np.float32(self._count)
