"""The CAVE system: the world's digits, a speaker's version of them, and the likelihood ratio between the two."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamsv.features.cave import FrontEnd, speech_mean, with_deltas
from streamsv.models.gmm import Gmm
from streamsv.models.hmm import Search, Words
from streamsv.verify.digits.text import DIGITS, OH
from streamsv.verify.score_norm import dots

MARGIN = 50.0
"""Nats by which the text may be less likely than the likeliest digits, by the speaker's own, and count as said."""
WORLD_MARGIN = 4 * MARGIN
"""The same by the world's digits, which fit any one speaker less well."""

_RELEVANCE = 4
_TEXT_RELEVANCE = 8


@dataclass(frozen=True, eq=False, repr=False)
class DigitAlignment:
    """Speech aligned to the digits that it should be."""

    text: str
    frames: np.ndarray
    shortfall: float
    """`Search.shortfall`, by the world's digits."""
    statistics: np.ndarray
    """A row for each Gaussian: its share of the frames, and their weighted moments. Silence has none. They add."""


def fits_its_text(alignment: DigitAlignment | None) -> bool:
    """Say whether some speech could be its text, judging by the world's digits."""
    return alignment is not None and alignment.shortfall < WORLD_MARGIN


@dataclass(frozen=True, eq=False)
class Digits:
    """A model's `digits` part."""

    front_end: FrontEnd
    world: Words
    floor: np.ndarray
    """Eq. 2's least variance for each feature, where a speaker's Gaussians are estimated afresh as in the paper.
    Empty where their means are MAP-adapted instead."""
    nuisance: np.ndarray
    """Orthonormal rows: how `shift` differs most between calls of one voice. MAP adaptation leaves those ways out."""

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of `DigitAlignment.statistics`."""
        n_gaussians, n_features = self._gaussians.means.shape
        return n_gaussians, 1 + n_features + len(self.floor)

    @cached_property
    def _nuisance(self) -> np.ndarray:
        return self.nuisance.astype(np.float32)

    @cached_property
    def _gaussians(self) -> Gmm:
        gmm = self.world.states
        return Gmm(gmm.weights.ravel(), *(array.reshape(gmm.weights.size, -1) for array in (gmm.means, gmm.variances)))

    @cached_property
    def _spellings(self) -> dict[str, list[int]]:
        names = [name.replace(OH, "0") for name in self.world.names.tolist()]
        return {digit: [word for word, name in enumerate(names) if name == digit] for digit in DIGITS}

    def search(self, text: str, words: Words | None = None) -> Search:
        return Search(words or self.world, [self._spellings[digit] for digit in text])

    def align(self, text: str, statics: np.ndarray) -> DigitAlignment | None:
        """Force the frames' alignment to the text. Returns None if they are too few for it."""
        search = self.search(text)
        if not len(statics) or (states := search.align(frames := with_deltas(statics, speech_mean(statics)))) is None:
            return None
        spoken = self.world.spoken[states]
        width = frames.shape[1]

        def moments() -> np.ndarray:
            return self.world.moments(frames[spoken], states[spoken]).reshape(-1, 1 + 2 * width)

        frames += self._gaussians.recentre(moments(), statics.shape[1])  # so that CMS does not depend on the digits
        return DigitAlignment(text, frames, search.shortfall, moments()[:, : self.shape[1]].copy())

    def shift(self, statistics: np.ndarray) -> np.ndarray:
        """Return how MAP adaptation moves all the means, in deviations, as one vector."""
        return (self._gaussians.map_shift(statistics, _RELEVANCE) / np.sqrt(self._gaussians.variances)).ravel()

    def speaker(self, statistics: np.ndarray) -> np.ndarray:
        """Return the vector whose dot product with an alignment's statistics is the LLR of eq. 3."""
        world = self._gaussians
        if not len(self.floor):
            shift = self.shift(statistics)
            shift -= np.einsum("k,kn", dots(self._nuisance, shift), self._nuisance)
            return world.shifted(shift.reshape(world.means.shape) * np.sqrt(world.variances)).ravel()
        theirs = np.maximum(world.variances, self.floor)
        means, variances = self._estimated(statistics)
        constant = (np.log(theirs / variances) + world.means**2 / theirs - means**2 / variances).sum(1) / 2
        slopes = means / variances - world.means / theirs, (1 / theirs - 1 / variances) / 2
        return np.column_stack([constant, *slopes]).astype(np.float32).ravel()

    def was_said(self, alignment: DigitAlignment, enrolled: np.ndarray) -> bool:
        """Say whether the text was said, judging by the speaker's own digits."""
        states = self.world.states
        means = states.means + self._gaussians.map_shift(enrolled, _TEXT_RELEVANCE).reshape(states.means.shape)
        search = self.search(alignment.text, replace(self.world, states=replace(states, means=means)))
        search.advance(alignment.frames)
        return search.shortfall < MARGIN

    def missing(self, statistics: np.ndarray | None) -> str:
        """Return the digits that a speaker has yet to enrol."""
        heard = np.zeros(len(self.world.names)) if statistics is None else self._frames_by_word(statistics)
        return "".join(digit for digit, words in self._spellings.items() if not heard[words].any())

    def _frames_by_word(self, statistics: np.ndarray) -> np.ndarray:
        return np.bincount(self.world.word_of_state, statistics[:, 0].reshape(self.world.states.weights.shape).sum(1))

    def _estimated(self, statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return floored maximum-likelihood Gaussians.

        The world's stand in for a word with fewer frames than Gaussians.
        """
        world = self._gaussians
        n_centres = self.world.states.weights.shape[1]
        counts = statistics[:, :1]
        trainable = self._frames_by_word(statistics) >= n_centres * self.world.lengths
        own = trainable[self.world.word_of_state].repeat(n_centres)[:, None] & (counts >= 1)
        means, squares = np.hsplit(statistics[:, 1:] / np.maximum(counts, 1), 2)
        variances = np.where(own, squares - means**2, world.variances)
        return np.where(own, means, world.means), np.maximum(variances, self.floor)
