"""What each of the paper's systems does to a call's features once its handset is decided."""

from enum import StrEnum

import numpy as np

from streamsv.handset.selector import N_SHAPE, UNKNOWN, Handset, Handsets, residual_bias
from streamsv.models.gmm import Gmm


class Approach(StrEnum):
    """The paper's five systems, and ours: approach III's score fused with the network's."""

    BASELINE = "baseline"
    CMS = "cms"
    I = "I"  # noqa: E741
    II = "II"
    III = "III"
    FUSED = "fused"


class Compensation(StrEnum):
    """What is done to a call's cepstra for its handset."""

    NONE = "none"
    BIAS = "bias"
    GLOBAL_BIAS = "global_bias"
    CMS = "cms"


def compensation_for(approach: Approach, handset: Handset) -> Compensation:
    """Choose the compensation as the paper's Table 1 does."""
    if approach is Approach.BASELINE:
        return Compensation.NONE
    if approach is Approach.CMS:
        return Compensation.CMS
    if approach is Approach.I or handset.seen:
        return Compensation.BIAS
    return Compensation.GLOBAL_BIAS if approach is Approach.II else Compensation.CMS


def handset_name(approach: Approach, handsets: Handsets, handset: Handset) -> str:
    """Return the name that is published for a handset. Approach I calls none unknown."""
    return str(handsets.names[handset.nearest]) if handset.seen or approach is Approach.I else UNKNOWN


def transform(frames: np.ndarray, handsets: Handsets, handset: Handset, compensation: Compensation) -> np.ndarray:
    """Apply eq. 1 to frames (n_frames, n_features). A call that goes to CMS gets the global bias here."""
    if compensation is Compensation.NONE:
        return frames
    scale, bias = handsets.transforms[handset.nearest if compensation is Compensation.BIAS else -1]
    return scale * frames + bias


def mean_offset(background: Gmm, frames: np.ndarray) -> np.ndarray:
    """Return what CMS adds to the frames, to put the UBM's mean in the place of that of their broad shape.

    A few seconds' plain mean depends on which sounds were spoken, so each frame is then set against its own centres.
    The finer cepstra keep their mean, which varies more from voice to voice than from handset to handset.
    """
    offset = np.zeros(frames.shape[1], np.float32)
    offset[:N_SHAPE] = (background.weights @ background.means - frames.mean(0))[:N_SHAPE]
    offset[:N_SHAPE] += residual_bias(background, frames + offset)
    return offset


class RunningCms:
    """Cepstral mean subtraction, with the mean of everything heard so far."""

    __slots__ = ("_background", "_offset")

    def __init__(self, background: Gmm) -> None:
        self._background = background
        self._offset: np.ndarray | None = None

    def accumulate(self, frames: np.ndarray, statistics: np.ndarray) -> None:
        """Add the frames to the call's statistics, and move all of those to the new mean."""
        if self._offset is None:
            self._offset = mean_offset(self._background, frames)
        self._background.accumulate(frames + self._offset, statistics)
        self._offset += self._background.recentre(statistics, N_SHAPE)
