"""Voiceprints made ready for scoring. A live call claims one, and an evaluation many for each recording."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from streamsv.handset.selector import Handset, same_handset
from streamsv.verify.model import Utterance


@dataclass(frozen=True, eq=False, repr=False)
class ClaimedVoices:
    """Every field has one row for each claimed speaker. `Scorer.prepare` makes them."""

    names: np.ndarray
    aliases: np.ndarray
    """Each one's name, with any other ids of the same voice."""
    places: np.ndarray
    """Where each stands among the site's voices, under all of those ids."""
    embeddings: np.ndarray
    cohort_means: np.ndarray
    lines: np.ndarray
    """Line vectors."""
    seconds: np.ndarray
    """The speech in each voiceprint."""
    may_hold_echo: np.ndarray
    seen: np.ndarray
    """Whether each was enrolled on seen handsets alone."""
    signatures: np.ndarray
    """For each, an array of the handset signatures of its recordings."""
    plain: np.ndarray
    """`Gmm.speaker` under the UBM without CMS, flattened."""
    cms: np.ndarray
    """The same under the UBM with CMS."""
    large_embeddings: np.ndarray
    """The large network's embedding of each, or None where there can be no second opinion."""
    digits: np.ndarray
    """`Voiceprint.digits` of each."""

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: Sequence[int] | np.ndarray) -> Self:
        """Return some of the rows."""
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def without_large_fields(self) -> Self:
        """Return only what the voice network's back end reads, for the rest of a call that has been accepted."""
        none = np.full(len(self), None)
        return replace(self, plain=none, cms=none, large_embeddings=none, digits=none)

    def utterance(self, row: int) -> Utterance:
        """Return the enrolled speech of one row."""
        return Utterance(self.embeddings[row], self.lines[row], float(self.seconds[row]))

    def same_handset(self, row: int, handset: Handset) -> bool:
        """Say whether any recording in one row's voiceprint came from this handset."""
        return bool(same_handset(self.signatures[row], handset.signature).any())
