"""The voice network's back end: from embeddings to scores under AS-norm, and on to its own LLRs."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamsv.handset.compensation import Approach
from streamsv.verify.calibration import APPROACHES, threshold_at
from streamsv.verify.claimed import ClaimedVoices
from streamsv.verify.line import is_hopeless, sharing, usual_line
from streamsv.verify.model import Model, Utterance
from streamsv.verify.score_norm import NOBODY, SPREAD, Cohort, Duplicates, dots, normalised
from streamsv.verify.voiceprint import Voiceprint, seconds_of

_MISTAKEN_DUPLICATES = 0.03  # The share of voiceprints for which another person's may be taken for a duplicate.
_ENROLMENT_SECONDS = 20
_LIKELY_SHARE_OF_CAUTION = 0.4


class SharedLine(NamedTuple):
    """What an utterance's line has in common with that of each of some enrolments."""

    shares: np.ndarray
    """(n,): how far the two share an unusual line, from 0 to 1."""
    penalties: np.ndarray
    """(n,): what that takes off a normalised score."""

    def discount(self, leads: np.ndarray) -> np.ndarray:
        """Lower the positive scores of a GMM or an HMM, which hear a shared line far more than the network does."""
        return np.minimum(leads, (1 - self.shares) * leads)


class Backend:
    """Scores embeddings against the cohort of one model and one site. It is small, so long calls may keep it."""

    def __init__(self, model: Model, site: Mapping[str, Voiceprint]) -> None:
        self.model = model
        self._calibration = model.calibration
        embeddings = {}
        lines = None
        if site:
            pooled = np.stack([voiceprint.pooled for voiceprint in site.values()])
            embeddings = dict(zip(site, model.embed(pooled), strict=True))
            lines = model.line_vectors(pooled)

        self.duplicates = Duplicates(model.cohort, embeddings, self._duplicate_score(len(site)))
        self.aliases = {name: self.duplicates.aliases(name, embedding) for name, embedding in embeddings.items()}
        self.cohort = Cohort(model.cohort, embeddings, self.aliases)
        self._usual_line = usual_line(lines, self.cohort.trust)
        self.caution = self.cohort.caution(self._calibration)
        """How much too high the network's LLRs may be, while the site has few voices."""
        self.likely_excess = _LIKELY_SHARE_OF_CAUTION * self.caution
        """How much too high they are likely to be."""

    def shared_line(self, lines: np.ndarray, utterance: Utterance) -> SharedLine:
        """Compare an utterance's line with each of the line vectors `lines`."""
        shares, penalties = sharing(lines, utterance.line, self._usual_line)
        return SharedLine(shares, penalties / SPREAD)

    def scores(self, claimed: ClaimedVoices, utterance: Utterance) -> np.ndarray:
        """Return each claim's normalised score, less what a shared line may have added."""
        scores = self.cohort.scores(claimed.embeddings, claimed.cohort_means, claimed.places, utterance.embedding)
        scores += self.cohort.offset_unused(utterance.seconds)
        return scores - self.shared_line(claimed.lines, utterance).penalties

    def llrs(self, claimed: ClaimedVoices, utterance: Utterance) -> np.ndarray:
        """Return each claim's LLR by the network alone, on the network's own scale."""
        return self._calibration.network_llrs(self.scores(claimed, utterance), utterance.seconds)

    def llrs_lost_to_line(self, claimed: ClaimedVoices, utterance: Utterance) -> np.ndarray:
        """Say how much higher each fused LLR would be but for the line. A hopeless voiceprint's has no limit."""
        penalties = self.shared_line(claimed.lines, utterance).penalties
        return np.where(is_hopeless(claimed.lines), np.inf, self._slope(utterance.seconds) * penalties)

    def continuity_llrs(self, claimed: ClaimedVoices, earlier: np.ndarray, latest: np.ndarray) -> np.ndarray:
        """Return the mean of the latest speech's LLRs against each voiceprint and against the call's earlier speech.

        `earlier` and `latest` are the encoder's pooled statistics.
        """
        earlier_embedding, latest_embedding = self.model.embed(np.stack([earlier, latest]))
        earlier_means = self.cohort.means(earlier_embedding, claimed.places)
        latest_means = self.cohort.means(latest_embedding, claimed.places)
        to_claimed = normalised(dots(claimed.embeddings, latest_embedding), claimed.cohort_means, latest_means)
        to_earlier = normalised(earlier_embedding @ latest_embedding, earlier_means, latest_means)
        return self._calibration.network_llrs((to_claimed + to_earlier) / 2, seconds_of(latest)) - self.likely_excess

    def pair_llr(self, first: np.ndarray, second: np.ndarray, seconds: float, places: np.ndarray) -> float:
        """Return the network's LLR that two embeddings are one voice, with one row of `places` out of the cohort."""
        score = normalised(first @ second, self.cohort.means(first, places), self.cohort.means(second, places))
        return float(self._calibration.network_llrs(score, seconds)[0])

    def stranger_llr(self, embedding: np.ndarray, line: np.ndarray, utterance: Utterance) -> float:
        """Return the fused scale's LLR that an utterance is the voice of a recording from outside the cohort."""
        network_llr = self.pair_llr(embedding, utterance.embedding, utterance.seconds, NOBODY)
        (penalty,) = self.shared_line(line[None], utterance).penalties
        correction = self._slope(utterance.seconds) * (self.cohort.offset_unused(utterance.seconds) - penalty)
        return float(self._calibration.unfused(np.array(network_llr)) + correction)

    def _duplicate_score(self, n_voices: int) -> float:
        """Return the normalised score from which two of so many voiceprints count as one person's."""
        fitted = self._calibration.thresholds[APPROACHES.index(Approach.FUSED)]
        llr = threshold_at(fitted, _MISTAKEN_DUPLICATES / max(n_voices, 10))
        (at_zero,) = self._calibration.unfused(self._calibration.network_llrs(np.zeros(1), _ENROLMENT_SECONDS))
        slope = self._slope(_ENROLMENT_SECONDS)
        return float(llr - at_zero) / slope if slope > 0 else np.inf

    def _slope(self, seconds: float) -> float:
        """Return how much a fused LLR rises for each unit of the network's normalised score."""
        at_zero, at_one = self._calibration.unfused(self._calibration.network_llrs(np.array([0.0, 1.0]), seconds))
        return float(at_one - at_zero)
