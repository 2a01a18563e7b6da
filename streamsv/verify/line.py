"""What a line means for a decision on the speech that came over it.

A network hears a little of the line in every voice. That cancels between two ordinary calls, but two recordings on
the same unusual line sound alike whoever speaks. So each recording gets a *line vector*, and a score is lowered by
as much as the two lines may have added. No list of faults is needed, as an unknown fault moves the vector too.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import njit

from streamsv.features import quality as signs
from streamsv.matmul import affine, pack
from streamsv.models.tdnn import moments_of

N_AXES = 16
EXCESS, TOO_FAST, TOO_SLOW = range(N_AXES, N_AXES + 3)
"""A line vector's columns after its axes: what the line adds to strangers' cosines, and log odds of a wrong rate."""

_SHARED_FROM = 11.0  # The product of two lines' axes. It is about 1 for ordinary lines, and 4 in one's own room.
_SHARED_FULLY = 25.0
_LEAST_PENALTY = 0.05  # Off the cosine, for a line that is fully shared, though no excess is expected of it.
_EXCESS_MARGIN = 2.5  # The excess is fitted on a few seconds of speech, and grows as more averages the noise away.
_MILD_EXCESS = 0.05  # What lies above this counts twice, as it is underestimated most on faults that were never met.
_NOISE = 0.06  # Where no line is seen to be shared, an excess up to this is the estimate's own error.
_HOPELESS_EXCESS = 0.25
_WRONG_RATE_ODDS = -1.0  # Speech at its true rate stays below -3, and a voice 1.4 times too fast seldom does.


@njit(cache=True)
def _describe(pooled: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    linear = affine(moments_of(pooled), first)
    outputs = affine(np.maximum(linear[:, N_AXES:], np.float32(0)), last)
    return np.hstack((linear[:, :N_AXES], outputs[:, :3]))


@dataclass(frozen=True, eq=False)
class LineModel:
    """A model's `line` part, which reads the encoder's pooled statistics. Both matrices end in a row of biases."""

    first: np.ndarray
    """(2 * width + 1, N_AXES + n_hidden): the axes along which faults move the statistics most, then a hidden layer."""
    last: np.ndarray
    """(n_hidden + 1, 3): from the rectified hidden layer to the vector's last columns."""

    @cached_property
    def _packed(self) -> tuple[np.ndarray, np.ndarray]:
        return pack(self.first[:-1], self.first[-1]), pack(self.last[:-1], self.last[-1])

    def vectors(self, pooled: np.ndarray) -> np.ndarray:
        """Return line vectors (n, N_AXES + 3) for pooled statistics (n, 1 + 2 * width)."""
        return _describe(pooled, *self._packed)


@njit(cache=True)
def sharing(enrolled: np.ndarray, heard: np.ndarray, usual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compare each of the line vectors `enrolled` with `heard`, apart from what is `usual` at the site.

    Returns how far each pair shares an unusual line, from 0 to 1, and what to take off its cosine for that.
    """
    shares = np.empty(len(enrolled))
    penalties = np.empty(len(enrolled))
    for n, line in enumerate(enrolled):
        product = 0.0
        for i in range(N_AXES):
            product += (line[i] - usual[i]) * (heard[i] - usual[i])
        shares[n] = min(max((product - _SHARED_FROM) / (_SHARED_FULLY - _SHARED_FROM), 0), 1)
        allowed = max(usual[EXCESS], 0)
        excess = max((line[EXCESS] + heard[EXCESS]) / 2 - allowed, 0)
        shared = _LEAST_PENALTY + _EXCESS_MARGIN * (excess + max(excess - _MILD_EXCESS, 0))
        plain = _EXCESS_MARGIN * max(min(line[EXCESS], heard[EXCESS]) - allowed - _NOISE, 0)
        penalties[n] = max(shares[n] * shared, plain)
    return shares, penalties


def usual_line(site_lines: np.ndarray | None, trust: float) -> np.ndarray:
    """Return what a site's lines (n, N_AXES + 3) have in common, as far as its cohort allows for that already."""
    return np.zeros(N_AXES + 3) if site_lines is None else trust * np.median(site_lines, 0).astype(float)


def is_hopeless(lines: np.ndarray) -> np.ndarray:
    """Say for each of the line vectors whether voices cannot be told apart on its line."""
    return (lines[:, EXCESS] > _HOPELESS_EXCESS) | (lines[:, TOO_FAST:].max(1) > _WRONG_RATE_ODDS)


class LineFault(NamedTuple):
    """What is wrong with a line, in words."""

    detail: str
    is_fatal: bool
    """No voice is accepted or enrolled on such a line. On any other faulty line a voice may match, but not fail to."""


def line_fault(line: np.ndarray, quality: np.ndarray) -> LineFault | None:
    """Find the worst fault in some speech, from its line vector and the sums of `quality.measure`."""
    if detail := signs.clipping(quality) or signs.wrong_law(quality) or signs.loss(quality, signs.MAX_LOSS):
        return LineFault(detail, is_fatal=True)
    if line[TOO_FAST] > _WRONG_RATE_ODDS:
        return LineFault("the speech is too fast and high: its sample rate seems to be stated too high", is_fatal=True)
    if line[TOO_SLOW] > _WRONG_RATE_ODDS:
        return LineFault("the speech is too slow and deep: its sample rate seems to be stated too low", is_fatal=True)
    cause = signs.no_treble(quality) or signs.loss(quality, signs.NOTABLE_LOSS)
    if line[EXCESS] > _HOPELESS_EXCESS:
        return LineFault(
            cause or "the line distorts the speech so much that voices cannot be told apart", is_fatal=True
        )
    return LineFault(cause, is_fatal=False) if cause else None
