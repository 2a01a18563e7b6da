"""Fitting a model's calibration on speakers that it was not trained on, from their calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from streamsv.engine.engine import Engine
from streamsv.engine.offline import OfflineCall, listen
from streamsv.features.framing import BLOCK, STEP
from streamsv.handset.compensation import Approach, Compensation
from streamsv.models.bundle import Bundle
from streamsv.progress import track
from streamsv.training.sites import Sites
from streamsv.training.thresholds import CalibrationReport, Looks, fit_shortfall, fit_thresholds, fit_weights
from streamsv.verify.calibration import APPROACHES, COMPENSATIONS, RATES, Calibration, Fusion, terms
from streamsv.verify.model import Model
from streamsv.verify.policy import Policy
from streamsv.verify.scorer import Scores
from streamsv.verify.sequential import LOOKS, MIN_SECONDS, RESCORING_LOOK
from streamsv.verify.statistics import CallStatistics, samples_of
from streamsv.verify.voiceprint import seconds_of

_FLATTERY = 0.4  # of its fitted weight, our network deserves this beside a large one on calls unlike its training
_CAUTION = 3.5  # with less, a population unlike the model's cohort let in over twice the promised rate
_LATE_CLAIM = 8  # Each call is also rehearsed as if it had been claimed after so many blocks.
_OTHER_DAYS = 3.0  # Real calls on other days fall so much further short than those of speakers recorded once.
_HALF_DOUBT = 30  # With real calls of so many speakers, half of that is still allowed for what they do not show.


def uncalibrated() -> Calibration:
    """Return a starting point that accepts nobody."""
    rows = len(COMPENSATIONS), 1
    thresholds = np.full((len(APPROACHES), len(RATES)), 1e6)
    return Calibration(
        np.eye(4)[0],
        np.tile(np.eye(4)[0], rows),
        np.tile(np.eye(3)[0], rows),
        thresholds,
        np.array(_CAUTION),
        None,
        np.array(0.0),
    )


@dataclass(frozen=True)
class DevSet:
    """16-bit samples at 8 kHz: an enrolment for each speaker, and calls that share no words with it."""

    enrolments: Mapping[str, np.ndarray]
    calls: Sequence[tuple[str, np.ndarray]]
    simulated: bool = False
    """The calls come from the corpora and the simulated telephones that our own network was trained on."""

    @property
    def confidence(self) -> float:
        """That a threshold is high enough. Mixed corpora need no margin: they give more confusions than one site."""
        return 0.5 if self.simulated else 0.9


@dataclass(frozen=True)
class _Looks(Looks):
    scores: Scores
    second: np.ndarray
    """The large network's score, at the looks that ask for it, and NaN at the others."""
    position: np.ndarray
    since_late: np.ndarray
    """The network's score of the speech since a late claim, and NaN until there is enough."""
    seconds_since_late: np.ndarray


def _stats_at_each_look(engine: Engine, samples: np.ndarray) -> list[CallStatistics]:
    """Play a call, and copy its statistics at each look and at its end, with the second opinion where that is due."""
    model = engine.model
    call = OfflineCall(engine, thorough=True)
    found: dict[int, CallStatistics] = {}
    large_embeddings: dict[int, np.ndarray] = {}

    def note(is_last: bool) -> None:
        now = call.stats
        if not (now.handset and now.speech_seconds >= MIN_SECONDS and (now.position in LOOKS or is_last)):
            return
        if model.opinion and (now.position == RESCORING_LOOK or is_last) and now.steps not in large_embeddings:
            large_embeddings[now.steps] = model.large_network.embed(samples_of(now.latest))
        found[now.steps] = replace(
            now,
            pooled=now.pooled.copy(),
            gmm_stats=now.gmm_stats.copy(),
            latest=now.latest.copy(),
            embeddings={model.large_id: np.sum([*large_embeddings.values()], 0)}
            if now.steps in large_embeddings
            else {},
        )

    for start in range(0, len(samples), BLOCK * STEP):
        if call.stats.position < LOOKS[-1]:
            call.feed(samples[start : start + BLOCK * STEP].tobytes())
            note(is_last=False)
    call.finish()
    note(is_last=True)
    return list(found.values())


def _score_dev_set(model: Model, approach: Approach, dev_set: DevSet) -> _Looks:
    engine = Engine(model, Policy(approach=approach))
    sites = Sites(engine, {name: [listen(engine, [x.tobytes()])] for name, x in dev_set.enrolments.items()})
    for call, (caller, samples) in enumerate(track(dev_set.calls, f"Calibrating {approach}")):
        before_late = None
        for stats in _stats_at_each_look(engine, samples):
            since = np.zeros_like(stats.pooled) if before_late is None else stats.pooled - before_late
            if stats.position == _LATE_CLAIM:
                before_late = stats.pooled
            for scorer, claimed in sites.claims(caller):
                scores = scorer.scores(claimed, stats)
                second: np.ndarray | float = np.nan
                if scorer.rescorer and model.large_id in stats.embeddings:
                    second = scorer.rescorer.scores(claimed, stats.embeddings[model.large_id])
                late: np.ndarray | float = np.nan
                if seconds_of(since) >= MIN_SECONDS:
                    late = scorer.backend.scores(claimed, model.utterance(since))
                further = second, stats.position, late, seconds_of(since)
                sites.note(call, caller, claimed, *further, *(getattr(scores, f.name) for f in fields(scores)))
    looks, columns = sites.looks()
    return _Looks(looks.call, looks.caller, looks.claim, Scores(*columns[4:]), *columns[:4])


def _by_compensation(x: np.ndarray, looks: _Looks, priors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit weights for each compensation, and return them with the LLRs that they give."""
    weights = priors.copy()
    compensation = looks.scores.compensation
    for index in np.unique(compensation):
        rows = compensation == index
        weights[index] = fit_weights(x[rows], looks.target[rows], priors[index], len(set(looks.caller[rows])))
    return weights, (x * weights[compensation]).sum(1)


def _fused(network: np.ndarray, looks: _Looks, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit `Calibration.fusion`, and return it with its LLRs. The network has one weight, whatever the handset."""
    chosen = np.eye(len(prior))[looks.scores.compensation]
    x = np.c_[network, chosen * looks.scores.gmm_lead[:, None], chosen]
    weights = fit_weights(x, looks.target, np.r_[prior[0, 0], prior[:, 1], prior[:, 2]], len(set(looks.caller)))
    weights[1 : 1 + len(prior)] = weights[1 : 1 + len(prior)].clip(0)  # a better match must never lower the score
    return np.c_[np.full(len(prior), weights[0]), weights[1:].reshape(2, -1).T], x @ weights


def _late_thresholds(calibration: Calibration, llrs: np.ndarray, looks: _Looks, confidence: float) -> np.ndarray:
    """Fit thresholds to the higher of each look's ratio and that of the speech since the claim alone."""
    alone = calibration.unfused(calibration.network_llrs(looks.since_late, looks.seconds_since_late))
    higher = np.where(looks.position >= _LATE_CLAIM, np.fmax(llrs, alone), llrs)
    return fit_thresholds(higher, looks, confidence)[0]


def calibrate_default(bundle: Bundle, dev_set: DevSet, keep_network: bool = False) -> tuple[Bundle, CalibrationReport]:
    """Refit the fused system and any second opinion. With `keep_network` only the fusion with the GMMs changes, and
    no threshold falls."""
    model = Model(bundle.replacing(opinion=None) if keep_network else bundle)
    old = model.calibration
    looks = _score_dev_set(model, Approach.FUSED, dev_set)
    row = APPROACHES.index(Approach.FUSED)
    x = terms(looks.scores.network, looks.scores.seconds)
    network = old.network if keep_network else fit_weights(x, looks.target, old.network, len(set(looks.caller)))
    fusion, llrs = _fused(x @ network, looks, old.fusion)
    thresholds = old.thresholds.copy()
    thresholds[row], report = fit_thresholds(llrs, looks, dev_set.confidence)
    new = replace(old, network=network, fusion=fusion)
    late = _late_thresholds(new, llrs, looks, dev_set.confidence)
    doubt = 1 if dev_set.simulated else _HALF_DOUBT / (_HALF_DOUBT + report.n_speakers)
    shortfall = fit_shortfall(llrs, looks, looks.position) + doubt * _OTHER_DAYS
    if keep_network:
        thresholds = np.maximum(thresholds, old.thresholds)
        late = late if old.late_thresholds is None else np.maximum(late, old.late_thresholds)
        shortfall = max(shortfall, old.reject_margin)
    new = replace(new, thresholds=thresholds, late_thresholds=late, shortfall=np.array(shortfall))
    if model.opinion:
        x = np.c_[llrs, terms(looks.second, looks.scores.seconds)]
        asked = ~np.isnan(looks.second)
        weights = fit_weights(x[asked], looks.target[asked], model.opinion.fusion.weights, len(set(looks.caller)))
        if dev_set.simulated:
            weights[0] *= _FLATTERY
            combined = np.c_[x @ weights, np.ones(len(x))][asked]
            scale, offset = fit_weights(combined, looks.target[asked], np.array([1.0, 0]), len(set(looks.caller)))
            weights = scale * weights + offset * np.eye(len(weights))[-1]
        second_thresholds, report = fit_thresholds(np.where(asked, x @ weights, -1e6), looks, dev_set.confidence)
        bundle = bundle.replacing(opinion=replace(model.opinion, fusion=Fusion(weights, second_thresholds)))
    return bundle.replacing(calibration=new), report


def calibrate_paper(bundle: Bundle, dev_set: DevSet) -> Bundle:
    """Refit the paper's five systems. The first three each use one compensation; II and III share them."""
    model = Model(bundle.replacing(opinion=None))
    weights = model.calibration.gmm.copy()
    thresholds = model.calibration.thresholds.copy()
    for approach in (Approach.BASELINE, Approach.CMS, Approach.I, Approach.II, Approach.III):
        looks = _score_dev_set(model, approach, dev_set)
        x = terms(looks.scores.gmm, looks.scores.seconds)
        used = looks.scores.compensation
        if approach is Approach.II:  # too few seen handsets are rejected to fit the global bias by itself
            weights[COMPENSATIONS.index(Compensation.GLOBAL_BIAS)] = weights[COMPENSATIONS.index(Compensation.BIAS)]
        elif approach is not Approach.III:
            weights = _by_compensation(x, looks, weights)[0]
        thresholds[APPROACHES.index(approach)] = fit_thresholds((x * weights[used]).sum(1), looks)[0]
    return bundle.replacing(calibration=replace(model.calibration, gmm=weights, thresholds=thresholds))
