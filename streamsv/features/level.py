"""Telling the caller from echo and background by loudness, within a block and from one block to the next."""

import math
from collections import deque
from enum import Enum, auto

import numpy as np
from numba import njit

from streamsv.features.framing import STEP

FAINT = -35
"""A level in dBFS. Callers on real lines lie from -27 to -11, and the agent's echo from -60 to -40."""

_SYLLABLE_RANGE = 20  # A syllable's loudest step lies within so many dB of the block's level.
_STEPS_BEFORE = 2  # These are kept around each such step, for the consonants.
_STEPS_AFTER = 4

_LEVEL_BLOCKS = 11
_FAR_FAINTER = 15  # In dB. Under 1 % of one speaker's blocks lie so far below their median.
_FAR_LOUDER = 17
_LOUDER_BLOCKS = 40  # Two far louder blocks show a new caller if they come within so many.
_MOST_FAINTER = 111  # A minute of fainter speech, with none of the caller's, is taken for a new caller too.


@njit(cache=True, fastmath=True)
def step_levels(spans: np.ndarray) -> np.ndarray:
    """Return the power of each step in dBFS, for int16 `spans` (n_steps, STEP or more) that end with their steps."""
    levels = np.empty(len(spans))
    for n in range(len(spans)):
        step = spans[n, -STEP:]
        energy = np.float32(1)
        for i in range(STEP):
            energy += np.float32(step[i]) ** 2
        levels[n] = 10 * np.log10(energy / (STEP * 32768.0**2))
    return levels


@njit(cache=True)
def foreground(spans: np.ndarray) -> tuple[float, np.ndarray]:
    """Return a block's level in dBFS, and the indices of the steps that lie in or beside its syllables.

    The level is that of the third loudest step, so that a click does not set it. The other steps hold a pause, or
    the echo that came just before or after the caller's turn.
    """
    levels = step_levels(spans)
    level = np.sort(levels)[max(len(levels) - 3, 0)]
    kept = np.zeros(len(levels), np.bool_)
    for n in np.flatnonzero(levels > level - _SYLLABLE_RANGE):
        kept[max(n - _STEPS_BEFORE, 0) : n + 1 + _STEPS_AFTER] = True
    return level, np.flatnonzero(kept)


class Loudness(Enum):
    """How a block of speech stands to the caller's level."""

    CALLER = auto()
    FAINTER = auto()
    """It is echo or background."""
    NEW_CALLER = auto()
    """It is the caller's, and all speech before it was not."""


class CallerLevel:
    """The caller's level on one call, which is the median of their latest blocks."""

    __slots__ = ("_levels", "_louder_at", "_n_blocks", "_n_fainter", "decibels")

    def __init__(self) -> None:
        self._levels: deque[float] = deque(maxlen=_LEVEL_BLOCKS)
        self._n_blocks = self._n_fainter = 0
        self._louder_at = -math.inf
        self.decibels = 0.0

    @property
    def is_faint(self) -> bool:
        """Whether the speech so far may all be echo, with the caller yet to speak."""
        return self.decibels < FAINT

    def is_far_above(self, level: float) -> bool:
        """Say whether the caller is far louder than a block of this level."""
        return bool(self._levels) and level < self.decibels - _FAR_FAINTER

    def judge(self, level: float) -> Loudness:
        """Take the next block of speech. One loud block may be a cough, so it takes two to show a new caller."""
        self._n_blocks += 1
        self._n_fainter = self._n_fainter + 1 if self.is_far_above(level) else 0
        if 0 < self._n_fainter < _MOST_FAINTER:
            return Loudness.FAINTER
        is_new = self._n_fainter > 0
        if self._levels and level > self.decibels + _FAR_LOUDER:
            is_new = self._n_blocks - self._louder_at <= _LOUDER_BLOCKS
            self._louder_at = -math.inf if is_new else self._n_blocks
        if is_new:
            self._levels.clear()
            self._n_fainter = 0
        self._levels.append(level)
        self.decibels = sorted(self._levels)[(len(self._levels) - 1) // 2]
        return Loudness.NEW_CALLER if is_new else Loudness.CALLER
