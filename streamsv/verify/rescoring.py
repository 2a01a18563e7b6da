"""The second opinion: scoring a large network's embeddings, and fusing those scores with our own LLRs."""

from collections.abc import Mapping

import numpy as np

from streamsv.verify.claimed import ClaimedVoices
from streamsv.verify.opinion import Opinion
from streamsv.verify.score_norm import Aliases, Cohort

SHARE = 0.75
"""The share of the false-accept rate for accepts that rest on the second opinion. Our own network keeps the rest."""
MOST_PENALTY = 0.3
"""The second opinion is not asked if a shared line takes so much off our own normalised score."""


class Rescorer:
    """Gives second opinions. `site` holds the large network's embedding of each enrolled voice that has one."""

    def __init__(self, opinion: Opinion, site: Mapping[str, np.ndarray], aliases: Mapping[str, Aliases]) -> None:
        self.opinion = opinion
        projected = {name: opinion.project(embedding) for name, embedding in site.items()}
        self.cohort = Cohort(opinion.cohort, projected, aliases)

    def scores(self, claimed: ClaimedVoices, caller: np.ndarray) -> np.ndarray:
        """Return each claim's normalised score for the caller's embedding, or NaN where the voiceprint has none."""
        scores = np.full(len(claimed), np.nan)
        rows = [row for row, embedding in enumerate(claimed.large_embeddings) if embedding is not None]
        if rows:
            enrolled = np.array([self.opinion.project(embedding) for embedding in claimed.large_embeddings[rows]])
            places = self.cohort.index.places(claimed.aliases[rows])
            means = self.cohort.enrolled_means(enrolled, places)
            scores[rows] = self.cohort.scores(enrolled, means, places, self.opinion.project(caller))
        return scores

    def llrs(self, claimed: ClaimedVoices, own_llrs: np.ndarray, caller: np.ndarray, seconds: float) -> np.ndarray:
        """Fuse our own LLRs with `scores` of so many seconds of speech."""
        return self.opinion.fusion.llrs(own_llrs, self.scores(claimed, caller), seconds)
