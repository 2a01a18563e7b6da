"""Scoring spoken digits against voiceprints, and against the site's other voices."""

from collections.abc import Mapping

import numpy as np

from streamsv.verify.calibration import Fusion
from streamsv.verify.claimed import ClaimedVoices
from streamsv.verify.digits.models import DigitAlignment, Digits
from streamsv.verify.score_norm import NEAREST_BY_GMM, Aliases, SiteIndex, dots, nearest_mean


class DigitScorer:
    """Scores aligned digits. `site` holds the digit statistics of each enrolled voice that has some."""

    def __init__(
        self, digits: Digits, fusion: Fusion, site: Mapping[str, np.ndarray], aliases: Mapping[str, Aliases]
    ) -> None:
        self.digits = digits
        self.fusion = fusion
        self._index = SiteIndex(site, aliases)
        self._trust = self._index.trust()
        self._site_models = np.array([digits.speaker(statistics) for statistics in site.values()])

    def leads(self, claimed: ClaimedVoices, alignment: DigitAlignment) -> np.ndarray:
        """Return each claim's LLR for a frame, less that of the site's nearest voices. It is NaN with no digits."""
        mean_stats = alignment.statistics.ravel() / alignment.statistics[:, 0].sum()
        scores = np.full(len(claimed), np.nan)
        for row, enrolled in enumerate(claimed.digits):
            if enrolled is not None:
                scores[row] = dots(self.digits.speaker(enrolled)[None], mean_stats)[0]
        if self._trust:
            places = self._index.places(claimed.aliases)
            scores -= self._trust * nearest_mean(dots(self._site_models, mean_stats), places, NEAREST_BY_GMM)
        return scores

    def llrs(self, network_llrs: np.ndarray, leads: np.ndarray, seconds: float) -> np.ndarray:
        """Fuse the voice network's LLRs with `leads`.

        Callers who share an accent may all beat the world's digits, so with no site voices a lead counts half.
        """
        return self.fusion.llrs(network_llrs, np.minimum(leads, (1 + self._trust) / 2 * leads), seconds)
