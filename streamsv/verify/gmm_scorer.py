"""The handset paper's GMM-UBM score (eq. 11), and how far it lies above that of a site's nearest voices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsv.handset.compensation import Approach, Compensation, compensation_for
from streamsv.handset.selector import Handset
from streamsv.verify.calibration import COMPENSATIONS
from streamsv.verify.claimed import ClaimedVoices
from streamsv.verify.model import Ubms
from streamsv.verify.score_norm import NEAREST_BY_GMM, dots, nearest_mean
from streamsv.verify.voiceprint import Voiceprint

_CMS = COMPENSATIONS.index(Compensation.CMS)


class GmmScores(NamedTuple):
    """One value of each for every claim."""

    per_frame: np.ndarray
    """Eq. 11's log-likelihood ratio, for each frame."""
    leads: np.ndarray
    """How far that lies above the site's nearest voices. It is 0 until the site has some."""
    compensation: np.ndarray
    """Indices into COMPENSATIONS."""


def speaker_models(ubms: Ubms, voiceprints: Sequence[Voiceprint]) -> tuple[np.ndarray, np.ndarray]:
    """Return each voiceprint's MAP-adapted model as a row, without CMS and with it."""
    plain = np.array([ubms.plain.speaker(voiceprint.gmm_stats[0]).ravel() for voiceprint in voiceprints])
    cms = np.array([ubms.cms.speaker(voiceprint.gmm_stats[1]).ravel() for voiceprint in voiceprints])
    return plain, cms


class GmmScorer:
    """Scores a call's GMM statistics. `trust` says how far the `site`'s voices count, from 0 to 1."""

    def __init__(self, ubms: Ubms, approach: Approach, site: Sequence[Voiceprint], trust: float) -> None:
        self._approach = approach
        self._trust = trust
        self._site_models = speaker_models(ubms, site)

    def scores(self, claimed: ClaimedVoices, gmm_stats: np.ndarray, handset: Handset) -> GmmScores:
        """Score each claim under the compensation that the call's handset and the enrolment's call for."""
        compensation = np.full(len(claimed), COMPENSATIONS.index(compensation_for(self._approach, handset)))
        if self._approach in (Approach.III, Approach.FUSED):
            compensation[~claimed.seen] = _CMS  # A bias on one side alone would be no use.

        per_frame = np.zeros(len(claimed))
        leads = np.zeros(len(claimed))
        uses_cms = compensation == _CMS
        for ubm, (models, rows) in enumerate([(claimed.plain, ~uses_cms), (claimed.cms, uses_cms)]):
            if not rows.any():
                continue
            mean_stats = gmm_stats[ubm].ravel() / gmm_stats[ubm, :, 0].sum()
            per_frame[rows] = dots(models, mean_stats)[rows]
            if self._trust:
                nearest = nearest_mean(dots(self._site_models[ubm], mean_stats), claimed.places, NEAREST_BY_GMM)
                leads[rows] = self._trust * (per_frame - nearest)[rows]
        return GmmScores(per_frame, leads, compensation)
