"""Scoring recited digits against voiceprints, and against the site's other voices."""

from collections.abc import Mapping

import numpy as np

from streamsv.verify.calibration import Fusion
from streamsv.verify.digits.models import DigitAlignment, Digits
from streamsv.verify.score_norm import NEAREST_BY_GMM, Aliases, SiteIndex, dots, nearest_mean


class DigitScorer:
    """`site` holds the digit statistics of each enrolled voice that has some."""

    def __init__(
        self, digits: Digits, fusion: Fusion, site: Mapping[str, np.ndarray], aliases: Mapping[str, Aliases]
    ) -> None:
        self.digits, self.fusion, self._index = digits, fusion, SiteIndex(site, aliases)
        self.trust = self._index.trust()
        self._site = np.array([digits.speaker(statistics) for statistics in site.values()])

    def leads(self, aliases: np.ndarray, enrolled: np.ndarray, alignment: DigitAlignment) -> np.ndarray:
        """The likelihood ratio for each frame, less that of the site's nearest voices; NaN for one with no digits."""
        per_frame = alignment.statistics.ravel() / alignment.statistics[:, 0].sum()
        scores = np.array([np.nan if e is None else dots(self.digits.speaker(e)[None], per_frame)[0] for e in enrolled])
        if self.trust:
            places = self._index.places(aliases)
            scores -= self.trust * nearest_mean(dots(self._site, per_frame), places, NEAREST_BY_GMM)
        return scores

    def llrs(self, network_llrs: np.ndarray, leads: np.ndarray, seconds: float) -> np.ndarray:
        """Callers who share an accent may all beat the world's digits, so with no site voices a lead counts half."""
        return self.fusion.llrs(network_llrs, np.minimum(leads, (1 + self.trust) / 2 * leads), seconds)
