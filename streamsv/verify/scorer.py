"""Scoring speech against voiceprints: the network's and the GMMs' scores, set against other voices, and fused.

Everything works on several claimed speakers at once. A live call has one; an evaluation has many for each recording.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from streamsv.errors import InputError
from streamsv.handset.compensation import Approach, Compensation, compensation_for
from streamsv.handset.selector import Handset, same_handset
from streamsv.verify.calibration import (
    APPROACHES,
    COMPENSATIONS,
    RATES,
    normal_bound,
    terms,
    threshold_at,
)
from streamsv.verify.digits.scorer import DigitScorer
from streamsv.verify.line import is_hopeless, sharing, usual_line
from streamsv.verify.model import Model
from streamsv.verify.rescoring import Rescorer
from streamsv.verify.score_norm import (
    NEAREST_BY_GMM,
    NOBODY,
    SPREAD,
    Cohort,
    Duplicates,
    dots,
    nearest_mean,
    normalised,
)
from streamsv.verify.voiceprint import Voiceprint, seconds_of

_CMS = COMPENSATIONS.index(Compensation.CMS)
_MISTAKEN_DUPLICATES = 0.03  # The share of voiceprints for which another person's may be taken for a duplicate.
_ENROLMENT_SECONDS = 20
_LIKELY_SHARE_OF_CAUTION = 0.4
_HALF_CAUTION = 2.5  # With so many other voices at a site, a quarter of the caution is left.


@dataclass(frozen=True)
class Policy:
    """What a user chooses."""

    false_accept_rate: float = 0.01
    approach: Approach = Approach.FUSED
    phi: float | None = None
    """Replaces the model's threshold on the Jensen difference."""
    false_reject_rate: float = 0.02

    def __post_init__(self) -> None:
        if not 0.0001 <= self.false_reject_rate <= 0.2:
            raise InputError(
                f"false_reject_rate must be from 0.0001 to 0.2 (0.02 is 2 %), not {self.false_reject_rate}"
            )
        if not RATES[0] <= self.false_accept_rate <= RATES[-1]:
            raise InputError(
                f"false_accept_rate must be from {RATES[0]} to {RATES[-1]} (0.01 is 1 %), not {self.false_accept_rate}"
            )
        if self.phi is not None and not 0 <= self.phi <= 1:
            raise InputError(f"phi must be from 0 to 1, not {self.phi}")


@dataclass(frozen=True, eq=False, repr=False)
class ClaimedVoices:
    """Voiceprints made ready for scoring, one row each."""

    names: np.ndarray
    aliases: np.ndarray
    """Each one's name, with any other ids of the same voice."""
    voices: np.ndarray
    levels: np.ndarray
    """`Cohort.levels` of each."""
    lines: np.ndarray
    """Line vectors."""
    may_hold_echo: np.ndarray
    plain: np.ndarray
    cms: np.ndarray
    seen: np.ndarray
    signatures: np.ndarray
    """An array of arrays."""
    places: np.ndarray
    """Where each stands among the site's voices, under all of those ids."""
    embeddings: np.ndarray
    """The large network's, or None where there can be no second opinion."""
    digits: np.ndarray
    """`Voiceprint.digits` of each."""

    def __len__(self) -> int:
        return len(self.voices)

    def take(self, rows: Sequence[int] | np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def for_watching(self) -> Self:
        """Without the large parts, which only a decision needs."""
        none = np.full(len(self), None)
        return replace(self, plain=none, cms=none, embeddings=none, digits=none)

    def same_handset(self, row: int, handset: Handset) -> bool:
        return bool(same_handset(self.signatures[row], handset.signature).any())


@dataclass(frozen=True, eq=False)
class Scores:
    """One look's scores before calibration, for each claim."""

    seconds: np.ndarray | float
    network: np.ndarray
    gmm: np.ndarray
    """Eq. 11, for each frame."""
    gmm_lead: np.ndarray
    """How far that lies above the site's nearest voices. It is 0 until the site has some."""
    compensation: np.ndarray
    """Indices into COMPENSATIONS."""


class Scorer:
    """A model, a policy and the site's voices. It never changes, so a claim is judged by one standard throughout."""

    def __init__(self, model: Model, policy: Policy, site: Mapping[str, Voiceprint]) -> None:
        self.model, self.policy, self._calibration = model, policy, model.calibration
        usable = {name: site[name] for name in sorted(site) if site[name].extractor == model.extractor}
        voices = {}
        if usable:
            prepared, self._site_plain, self._site_cms = self._prepare(list(usable.values()))
            voices = dict(zip(usable, prepared, strict=True))
        self._duplicates = Duplicates(model.cohort, voices, self._duplicate_score(len(voices)))
        self._aliases = {name: self._duplicates.aliases(name, voice) for name, voice in voices.items()}
        self.cohort = Cohort(model.cohort, voices, self._aliases)
        site_lines = model.line_vectors(np.stack([p.pooled for p in usable.values()])) if usable else None
        self._usual_line = usual_line(site_lines, self.cohort.trust)
        self._second: Rescorer | None = None
        if model.opinion and policy.approach is Approach.FUSED:
            embeddings = {name: e for name in usable if (e := usable[name].embeddings.get(model.large_id)) is not None}
            self._second = Rescorer(model.opinion, embeddings, self._aliases)
        self._site_digits = {name: d for name in usable if (d := usable[name].digits) is not None}

    @cached_property
    def digit_scorer(self) -> DigitScorer:
        digits = self.model.require_digits()
        assert self.model.digit_fusion
        return DigitScorer(digits, self.model.digit_fusion, self._site_digits, self._aliases)

    @cached_property
    def for_watching(self) -> Self:
        """Without the site's large parts, so that long calls do not hold on to those of every cohort there has been."""
        light = copy.copy(self)
        light._site_plain = light._site_cms = np.zeros(0)
        light._site_digits, light._second = {}, None
        vars(light).pop("digit_scorer", None)
        return light

    def threshold(self, share: float = 1) -> float:
        """For a share of the false-accept rate."""
        thresholds = self._calibration.thresholds[APPROACHES.index(self.policy.approach)]
        return self._cautious(thresholds, share, self.cohort)

    def late_threshold(self, share: float = 1) -> float:
        """Like `threshold`, for a late claim. It is judged on two stretches of speech, and has more looks."""
        thresholds = self._calibration.late_thresholds
        if thresholds is None or self.policy.approach is not Approach.FUSED:
            return self.threshold(share / 2)
        return max(self._cautious(thresholds, share, self.cohort), self.threshold(share))

    @cached_property
    def reject_threshold(self) -> float:
        """The ratio under which a voice is rejected, so that `false_reject_rate` holds however long the call is."""
        return -normal_bound(self.policy.false_reject_rate) - self._calibration.reject_margin

    @cached_property
    def likely_excess(self) -> float:
        """How much too high the network's ratios are likely to be, while the site has few voices."""
        return _LIKELY_SHARE_OF_CAUTION * self._caution(self.cohort)

    def second_threshold(self, share: float) -> float:
        assert self._second
        return self._cautious(self._second.opinion.fusion.thresholds, share, self._second.cohort)

    def digit_threshold(self, share: float) -> float:
        """The caution is about the network's ratio, so it has that ratio's weight."""
        fusion = self.digit_scorer.fusion
        threshold = threshold_at(fusion.thresholds, share * self.policy.false_accept_rate)
        return threshold + float(fusion.weights[0]) * self._caution(self.cohort)

    def stranger_threshold(self, rate: float) -> float:
        """For `stranger_ratio`, at rates too low to have been fitted.

        Half of the rate is left for there being several looks.
        """
        return normal_bound(rate / 2) + self._caution(self.cohort)

    def claimed(self, voiceprints: Mapping[str, Voiceprint]) -> ClaimedVoices:
        prints, names = list(voiceprints.values()), np.fromiter(voiceprints, object)
        voices, plain, cms = self._prepare(prints)
        aliases = np.fromiter(map(self._duplicates.aliases, names, voices), object)
        places = self.cohort.index.places(aliases)
        seen, signatures = np.array([p.seen for p in prints]), np.fromiter((p.signatures for p in prints), object)
        embeddings = np.fromiter((self._second and p.embeddings.get(self.model.large_id) for p in prints), object)
        levels, digits = self.cohort.own_levels(voices, places), np.fromiter((p.digits for p in prints), object)
        return ClaimedVoices(
            names=names,
            aliases=aliases,
            voices=voices,
            levels=levels,
            lines=self.model.line_vectors(np.stack([p.pooled for p in prints])),
            may_hold_echo=np.array([p.may_hold_echo for p in prints]),
            plain=plain,
            cms=cms,
            seen=seen,
            signatures=signatures,
            places=places,
            embeddings=embeddings,
            digits=digits,
        )

    def scores(self, claimed: ClaimedVoices, pooled: np.ndarray, gmm_stats: np.ndarray, handset: Handset) -> Scores:
        approach = self.policy.approach
        compensation = np.full(len(claimed), COMPENSATIONS.index(compensation_for(approach, handset)))
        if approach in (Approach.III, Approach.FUSED):  # a bias on one side alone would be no use
            compensation[~claimed.seen] = _CMS
        gmm, lead = np.zeros((2, len(claimed)))
        for cms, rows in ((False, compensation != _CMS), (True, compensation == _CMS)):
            if rows.any():
                per_frame = gmm_stats[int(cms)].ravel() / gmm_stats[int(cms), :, 0].sum()
                gmm[rows] = dots(claimed.cms if cms else claimed.plain, per_frame)[rows]
                if trust := self.cohort.trust:
                    site = dots(self._site_cms if cms else self._site_plain, per_frame)
                    lead[rows] = trust * (gmm - nearest_mean(site, claimed.places, NEAREST_BY_GMM))[rows]
        shares, penalties = self.shared_line(claimed.lines, pooled)
        lead = np.minimum(lead, (1 - shares) * lead)  # The mixtures hear a shared line far more than the network does.
        return Scores(seconds_of(pooled), self._cohort_scores(claimed, pooled) - penalties, gmm, lead, compensation)

    def shared_line(self, lines: np.ndarray, pooled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Say how far some speech shares each of these unusual lines, and what that takes off a normalised score."""
        shares, penalties = sharing(lines, self.model.line_vectors(pooled[None])[0], self._usual_line)
        return shares, penalties / SPREAD

    def line_doubts(self, claimed: ClaimedVoices, pooled: np.ndarray) -> np.ndarray:
        """Say how much higher each ratio would be but for the line. A hopeless voiceprint's has no limit."""
        _, penalties = self.shared_line(claimed.lines, pooled)
        return np.where(is_hopeless(claimed.lines), np.inf, self._slope(seconds_of(pooled)) * penalties)

    def llrs(self, scores: Scores) -> np.ndarray:
        """Calibrated log-likelihood ratios."""
        calibration = self._calibration
        if self.policy.approach is not Approach.FUSED:
            return (terms(scores.gmm, scores.seconds) * calibration.gmm[scores.compensation]).sum(-1)
        weights = calibration.fusion[scores.compensation].T
        return (
            weights[0] * self._calibration.network_llrs(scores.network, scores.seconds)
            + weights[1] * scores.gmm_lead
            + weights[2]
        )

    def late_llrs(self, claimed: ClaimedVoices, pooled: np.ndarray) -> np.ndarray:
        """On the scale of `llrs`, for a claim so late that the GMMs' sums hold speech from before its own."""
        return self._calibration.unfused(self.network_llrs(claimed, pooled))

    def stranger_ratio(self, voices: np.ndarray, line: np.ndarray, pooled: np.ndarray) -> float:
        """Return `likeness` on the scale of `llrs`, where neither voice is one of the site's.

        `line` is the first voice's line vector, and `pooled` is the second's speech.
        """
        seconds, (_, penalties) = seconds_of(pooled), self.shared_line(line[None], pooled)
        return float(
            (self._calibration.unfused(self.likeness(voices, seconds, NOBODY)) - self._slope(seconds) * penalties)[0]
        )

    def large_network_scores(self, claimed: ClaimedVoices, heard: np.ndarray | None) -> np.ndarray:
        """The large network's normalised scores for the caller's embedding; NaN where either side has none."""
        if self._second is None or heard is None:
            return np.full(len(claimed), np.nan)
        return self._second.scores(claimed.aliases, claimed.embeddings, heard)

    def rescored_llrs(
        self, claimed: ClaimedVoices, own: np.ndarray, heard: np.ndarray | None, seconds: float
    ) -> np.ndarray:
        """Our `own` ratios fused with the second opinion; NaN where there is none."""
        scores = self.large_network_scores(claimed, heard)
        return self._second.opinion.fusion.llrs(own, scores, seconds) if self._second else scores

    def network_llrs(self, claimed: ClaimedVoices, pooled: np.ndarray) -> np.ndarray:
        """By the network alone, for a stretch that is not the whole call."""
        return self._calibration.network_llrs(self.network_scores(claimed, pooled), seconds_of(pooled))

    def network_scores(self, claimed: ClaimedVoices, pooled: np.ndarray) -> np.ndarray:
        """Return the network's normalised scores, less what a shared line may have added."""
        _, penalties = self.shared_line(claimed.lines, pooled)
        return self._cohort_scores(claimed, pooled) - penalties

    def watch_ratios(self, claimed: ClaimedVoices, earlier: np.ndarray, latest: np.ndarray) -> np.ndarray:
        """The mean of the latest speech's ratios against the voiceprint and against the call's earlier speech."""
        voices = self.model.embed(np.stack([earlier, latest]))
        earlier_levels, levels = (self.cohort.levels(voice, claimed.places) for voice in voices)
        to_claimed = normalised(dots(claimed.voices, voices[1]), claimed.levels, levels)
        to_earlier = normalised(voices[0] @ voices[1], earlier_levels, levels)
        return self._calibration.network_llrs((to_claimed + to_earlier) / 2, seconds_of(latest)) - self.likely_excess

    def likeness(self, voices: np.ndarray, seconds: float, places: np.ndarray) -> np.ndarray:
        """The ratio that two embeddings (2, 128) are one voice, with each of `places` left out of the cohort."""
        score = normalised(voices[0] @ voices[1], *(self.cohort.levels(voice, places) for voice in voices))
        return self._calibration.network_llrs(score, seconds)

    def _duplicate_score(self, n_voices: int) -> float:
        """Return the normalised score from which two of so many voiceprints count as one person's."""
        thresholds = self._calibration.thresholds[APPROACHES.index(Approach.FUSED)]
        ratio = threshold_at(thresholds, min(_MISTAKEN_DUPLICATES / max(n_voices, 1), _MISTAKEN_DUPLICATES / 10))
        at_zero, slope = (
            self._calibration.unfused(self._calibration.network_llrs(np.zeros(1), _ENROLMENT_SECONDS)),
            self._slope(_ENROLMENT_SECONDS),
        )
        return float(ratio - at_zero[0]) / slope if slope > 0 else np.inf

    def _slope(self, seconds: float) -> float:
        """Return how much a ratio rises for each unit of the network's normalised score."""
        at_zero, at_one = self._calibration.unfused(self._calibration.network_llrs(np.array([0.0, 1.0]), seconds))
        return float(at_one - at_zero)

    def _cohort_scores(self, claimed: ClaimedVoices, pooled: np.ndarray) -> np.ndarray:
        scores = self.cohort.scores(claimed.voices, claimed.levels, claimed.places, self.model.embed(pooled[None])[0])
        return scores + self.cohort.offset_unused(seconds_of(pooled))

    def _cautious(self, thresholds: np.ndarray, share: float, cohort: Cohort) -> float:
        return threshold_at(thresholds, share * self.policy.false_accept_rate) + self._caution(cohort)

    def _caution(self, cohort: Cohort) -> float:
        return float(self._calibration.caution) * (1 - cohort.index.trust(_HALF_CAUTION)) ** 2

    def _prepare(self, prints: Sequence[Voiceprint]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        backgrounds = self.model.backgrounds
        return (
            self.model.embed(np.stack([p.pooled for p in prints])),
            np.stack([backgrounds.plain.speaker(p.gmm_stats[0]).ravel() for p in prints]),
            np.stack([backgrounds.cms.speaker(p.gmm_stats[1]).ravel() for p in prints]),
        )
