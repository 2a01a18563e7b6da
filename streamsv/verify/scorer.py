"""Fusing the voice network's and the GMMs' scores into calibrated log-likelihood ratios (LLRs)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamsv.errors import InputError
from streamsv.handset.compensation import Approach
from streamsv.verify.backend import Backend
from streamsv.verify.calibration import terms
from streamsv.verify.claimed import ClaimedVoices
from streamsv.verify.digit_scorer import DigitScorer
from streamsv.verify.gmm_scorer import GmmScorer, speaker_models
from streamsv.verify.model import Model, Utterance
from streamsv.verify.policy import Policy, Thresholds
from streamsv.verify.rescoring import Rescorer
from streamsv.verify.statistics import CallStatistics
from streamsv.verify.voiceprint import Voiceprint


@dataclass(frozen=True, eq=False)
class Scores:
    """One look's scores before calibration, for each claim. The last three fields are those of `GmmScores`."""

    seconds: np.ndarray | float
    network: np.ndarray
    gmm: np.ndarray
    gmm_lead: np.ndarray
    compensation: np.ndarray


class Scorer:
    """A model, a policy and a site's voices. It never changes, so that a claim is judged by one standard throughout.

    Voiceprints in `site` that the model cannot read are left out.
    """

    def __init__(self, model: Model, policy: Policy, site: Mapping[str, Voiceprint]) -> None:
        self.model = model
        self.policy = policy
        site = {name: site[name] for name in sorted(site) if model.can_read(site[name])}
        self.backend = Backend(model, site)
        self.thresholds = Thresholds(model.calibration, policy, self.backend.caution)
        self._gmms = GmmScorer(model.backgrounds, policy.approach, list(site.values()), self.backend.cohort.trust)
        self._site_digits = {name: voice.digits for name, voice in site.items() if voice.digits is not None}
        self.rescorer: Rescorer | None = None
        """Gives the second opinion, where the model has a large network."""
        if model.opinion and policy.approach is Approach.FUSED:
            large = {name: v.embeddings[model.large_id] for name, v in site.items() if model.large_id in v.embeddings}
            self.rescorer = Rescorer(model.opinion, large, self.backend.aliases)

    @cached_property
    def digit_scorer(self) -> DigitScorer:
        """The scorer of digits. It is slow to make, so that waits until a claim needs it."""
        digits = self.model.require_digits()
        assert self.model.digit_fusion
        return DigitScorer(digits, self.model.digit_fusion, self._site_digits, self.backend.aliases)

    def prepare(self, voiceprints: Mapping[str, Voiceprint]) -> ClaimedVoices:
        """Make the voiceprints of some claimed speakers ready for scoring."""
        model = self.model
        cohort = self.backend.cohort
        voices = list(voiceprints.values())
        if not all(map(model.can_read, voices)):
            raise InputError("the voiceprint is damaged: it does not fit the model that made it")
        names = np.fromiter(voiceprints, object)
        pooled = np.stack([voice.pooled for voice in voices])
        embeddings = model.embed(pooled)
        aliases = np.fromiter(map(self.backend.duplicates.aliases, names, embeddings), object)
        places = cohort.index.places(aliases)
        plain, cms = speaker_models(model.backgrounds, voices)
        large = (voice.embeddings.get(model.large_id) if self.rescorer else None for voice in voices)
        return ClaimedVoices(
            names=names,
            aliases=aliases,
            places=places,
            embeddings=embeddings,
            cohort_means=cohort.enrolled_means(embeddings, places),
            lines=model.line_vectors(pooled),
            seconds=np.array([voice.speech_seconds for voice in voices]),
            may_hold_echo=np.array([voice.may_hold_echo for voice in voices]),
            seen=np.array([voice.seen for voice in voices]),
            signatures=np.fromiter((voice.signatures for voice in voices), object),
            plain=plain,
            cms=cms,
            large_embeddings=np.fromiter(large, object),
            digits=np.fromiter((voice.digits for voice in voices), object),
        )

    def scores(self, claimed: ClaimedVoices, stats: CallStatistics, utterance: Utterance | None = None) -> Scores:
        """Score a whole call whose handset is decided. Its `utterance` may be given, if that is to hand."""
        assert stats.handset
        utterance = utterance or self.model.utterance(stats.pooled)
        gmm = self._gmms.scores(claimed, stats.gmm_stats, stats.handset)
        return Scores(
            seconds=utterance.seconds,
            network=self.backend.scores(claimed, utterance),
            gmm=gmm.per_frame,
            gmm_lead=self.backend.shared_line(claimed.lines, utterance).discount(gmm.leads),
            compensation=gmm.compensation,
        )

    def llrs(self, claimed: ClaimedVoices, stats: CallStatistics, utterance: Utterance | None = None) -> np.ndarray:
        """Return each claim's calibrated LLR, from `scores`."""
        scores = self.scores(claimed, stats, utterance)
        calibration = self.model.calibration
        if self.policy.approach is not Approach.FUSED:
            return (terms(scores.gmm, scores.seconds) * calibration.gmm[scores.compensation]).sum(-1)
        network_weight, gmm_weight, offset = calibration.fusion[scores.compensation].T
        network_llrs = calibration.network_llrs(scores.network, scores.seconds)
        return network_weight * network_llrs + gmm_weight * scores.gmm_lead + offset

    def partial_llrs(self, claimed: ClaimedVoices, utterance: Utterance) -> np.ndarray:
        """Return LLRs on the same scale for a part of a call. The GMMs have no say, as their sums cover all of it."""
        return self.model.calibration.unfused(self.backend.llrs(claimed, utterance))
