"""Scoring speech against voiceprints: the network's and the GMMs' scores, set against other voices, and fused.

Everything works on several claimed speakers at once. A live call has one; an evaluation has many for each recording.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numba import njit

from streamsv.errors import InputError
from streamsv.features.framing import STEP_SECONDS
from streamsv.handset.compensation import Approach, Compensation, compensation_for
from streamsv.handset.selector import Handset, same_handset
from streamsv.verify.calibration import COMPENSATIONS, RATES, terms
from streamsv.verify.model import Model
from streamsv.verify.voiceprint import Voiceprint

SITE_VOICES = 256
"""The cohort takes in this many of a site's enrolled voices: the latest."""

_NEAREST = 4  # one in this many of a cohort counts as near: about half of those of one sex
_HALF_TRUST = 6  # site voices that weigh as much as the model's own cohort
_CMS = COMPENSATIONS.index(Compensation.CMS)


@dataclass(frozen=True)
class Policy:
    """What a user chooses."""

    false_accept_rate: float = 0.01
    approach: Approach = Approach.FUSED
    phi: float | None = None
    """Replaces the model's threshold on the Jensen difference."""

    def __post_init__(self) -> None:
        if not RATES[0] <= self.false_accept_rate <= RATES[-1]:
            raise InputError(
                f"false_accept_rate must be from {RATES[0]} to {RATES[-1]} (0.01 is 1 %), not {self.false_accept_rate}"
            )
        if self.phi is not None and not 0 <= self.phi <= 1:
            raise InputError(f"phi must be from 0 to 1, not {self.phi}")


@njit(cache=True, fastmath=True)
def _dots(rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """`rows @ vector`, each row's the same whatever the others, and with no threads."""
    if rows.shape[1] != len(vector):
        raise ValueError("the voiceprint does not fit the model")
    out = np.empty(len(rows), np.float32)
    for n in range(len(rows)):
        total = np.float32(0)
        for i in range(len(vector)):
            total += rows[n, i] * vector[i]
        out[n] = total
    return out


def _nearest_mean(scores: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each place, the mean of the highest of the site's scores, leaving out the one there (none at -1)."""
    count = -(-(len(scores) - 1) // _NEAREST)
    best = np.sort(scores)[-count - 1 :]
    own = np.where(places < 0, best[0], np.maximum(scores[places], best[0]))
    return (best.sum() - own) / count


@dataclass(frozen=True, eq=False, repr=False)
class Claimed:
    """Voiceprints made ready for scoring, one row each."""

    voices: np.ndarray
    levels: np.ndarray
    """(n, 2): the mean and deviation of the nearest other voices' scores against each."""
    plain: np.ndarray
    cms: np.ndarray
    seen: np.ndarray
    signatures: np.ndarray
    """An array of arrays."""
    places: np.ndarray
    """Where each stands among the site's voices, or -1."""

    def __len__(self) -> int:
        return len(self.voices)

    def take(self, rows: Sequence[int] | np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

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
        self.model, self.policy = model, policy
        usable = {name: site[name] for name in sorted(site) if site[name].extractor == model.extractor}
        self._places = {name: place for place, name in enumerate(usable)}
        n_others = max(len(usable) - 1, 0)
        self._trust = n_others / (n_others + _HALF_TRUST)
        if self._trust:
            self._site_voices, self._site_plain, self._site_cms = self._prepare(list(usable.values()))

    def threshold(self, attempt: int = 0) -> float:
        """Each further attempt on one call gets a quarter of the rate of the one before."""
        calibration, policy = self.model.calibration, self.policy
        caution = float(calibration.caution) * (1 - self._trust)
        return calibration.threshold(policy.approach, policy.false_accept_rate / 4**attempt) + caution

    def places(self, names: Sequence[str]) -> np.ndarray:
        return np.array([self._places.get(name, -1) for name in names])

    def claimed(self, voiceprints: Mapping[str, Voiceprint]) -> Claimed:
        prints, places = list(voiceprints.values()), self.places(list(voiceprints))
        voices, plain, cms = self._prepare(prints)
        levels = np.vstack([self._levels(voice, places[row : row + 1]) for row, voice in enumerate(voices)])
        signatures = np.fromiter((voiceprint.signatures for voiceprint in prints), object)
        return Claimed(voices, levels, plain, cms, np.array([p.seen for p in prints]), signatures, places)

    def scores(self, claimed: Claimed, pooled: np.ndarray, mixtures: np.ndarray, handset: Handset) -> Scores:
        approach = self.policy.approach
        compensation = np.full(len(claimed), COMPENSATIONS.index(compensation_for(approach, handset)))
        if approach in (Approach.III, Approach.FUSED):  # a bias on one side alone would be no use
            compensation[~claimed.seen] = _CMS
        gmm, lead = np.zeros((2, len(claimed)))
        for cms, rows in ((False, compensation != _CMS), (True, compensation == _CMS)):
            if rows.any():
                per_frame = mixtures[int(cms)].ravel() / mixtures[int(cms), :, 0].sum()
                gmm[rows] = _dots(claimed.cms if cms else claimed.plain, per_frame)[rows]
                if self._trust:
                    site = _dots(self._site_cms if cms else self._site_plain, per_frame)
                    lead[rows] = self._trust * (gmm - _nearest_mean(site, claimed.places))[rows]
        return Scores(_seconds(pooled), self._network_score(claimed, pooled), gmm, lead, compensation)

    def ratios(self, scores: Scores) -> np.ndarray:
        """Calibrated log-likelihood ratios."""
        calibration = self.model.calibration
        if self.policy.approach is not Approach.FUSED:
            return (terms(scores.gmm, scores.seconds) * calibration.gmm[scores.compensation]).sum(-1)
        weights = calibration.fusion[scores.compensation].T
        return weights[0] * self._calibrated(scores.network, scores.seconds) + weights[1] * scores.gmm_lead + weights[2]

    def network_ratios(self, claimed: Claimed, pooled: np.ndarray) -> np.ndarray:
        """By the network alone, for a stretch that is not the whole call."""
        return self._calibrated(self._network_score(claimed, pooled), _seconds(pooled))

    def likeness(self, voices: np.ndarray, seconds: float, places: np.ndarray) -> np.ndarray:
        """The ratio that two embeddings (2, 128) are one voice, with each of `places` left out of the cohort."""
        score = _normalised(voices[0] @ voices[1], *(self._levels(voice, places) for voice in voices))
        return self._calibrated(score, seconds)

    def _calibrated(self, score: np.ndarray, seconds: np.ndarray | float) -> np.ndarray:
        return (terms(score, seconds) * self.model.calibration.network).sum(-1)

    def _network_score(self, claimed: Claimed, pooled: np.ndarray) -> np.ndarray:
        voice = self.model.embed(pooled[None])[0]
        return _normalised(_dots(claimed.voices, voice), claimed.levels, self._levels(voice, claimed.places))

    def _levels(self, voice: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Adaptive score normalisation: how the nearest other voices score against this one, as (n_places, 2)."""
        scores = _dots(self.model.cohort, voice)
        nearest = np.sort(scores)[-(len(scores) // _NEAREST) :]
        mean = nearest.sum() / len(nearest)
        levels = np.full((len(places), 2), [mean, np.sqrt(np.square(nearest - mean).sum() / len(nearest) + 1e-6)])
        if self._trust:
            levels[:, 0] += self._trust * (_nearest_mean(_dots(self._site_voices, voice), places) - mean)
        return levels

    def _prepare(self, prints: Sequence[Voiceprint]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        backgrounds = self.model.backgrounds
        return (
            self.model.embed(np.stack([p.pooled for p in prints])),
            np.stack([backgrounds.plain.speaker(p.mixtures[0]).ravel() for p in prints]),
            np.stack([backgrounds.cms.speaker(p.mixtures[1]).ravel() for p in prints]),
        )


def _seconds(pooled: np.ndarray) -> float:
    return float(pooled[0]) * STEP_SECONDS


def _normalised(cosine: np.ndarray, levels: np.ndarray, other_levels: np.ndarray) -> np.ndarray:
    return ((cosine - levels[:, 0]) / levels[:, 1] + (cosine - other_levels[:, 0]) / other_levels[:, 1]) / 2
