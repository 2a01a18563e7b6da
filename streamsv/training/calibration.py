"""Fitting a model's calibration on speakers that it was not trained on, by rehearsing their calls."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from scipy import optimize, special

from streamsv.engine.engine import Engine
from streamsv.engine.playback import listen, play
from streamsv.errors import InputError
from streamsv.features.framing import BLOCK, STEP
from streamsv.handset.compensation import Approach, Compensation
from streamsv.models.bundle import Bundle
from streamsv.training.corpus import shuffled
from streamsv.training.progress import track
from streamsv.verify.calibration import APPROACHES, COMPENSATIONS, RATES, Calibration, terms
from streamsv.verify.cohort import SITE_VOICES
from streamsv.verify.enrolment import voiceprint_of
from streamsv.verify.evidence import Evidence, speech_of
from streamsv.verify.model import Model
from streamsv.verify.scoring import Policy, Scorer, Scores
from streamsv.verify.trial import LOOKS, MIN_SECONDS, OPINION_LOOK

MIN_SPEAKERS = 4

_SAME_SEX = 0.5  # of pairs of speakers; false accepts come from these, and the promise is about them
_MIN_ERRORS = 5  # pairs of speakers expected to be confused, for a rate to count as measured
_TAIL_SLOPE = 1.5  # rise of the threshold, for each factor of e below the lowest measured rate
_CONFIDENCE = 0.9


def uncalibrated() -> Calibration:
    """A starting point that accepts nobody."""
    rows = len(COMPENSATIONS), 1
    thresholds = np.full((len(APPROACHES), len(RATES)), 1e6)
    return Calibration(
        np.eye(4)[0], np.tile(np.eye(4)[0], rows), np.tile(np.eye(3)[0], rows), thresholds, np.array(1.0)
    )


@dataclass(frozen=True)
class Rehearsal:
    """16-bit samples at 8 kHz: an enrolment for each speaker, and calls that share no words with it."""

    enrolments: Mapping[str, np.ndarray]
    calls: Sequence[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class Promise:
    """What a calibration can stand behind."""

    n_speakers: int
    lowest_rate: float | None
    """The lowest false-accept rate that so many speakers measure. Thresholds below it are extrapolated."""
    clients_accepted: float
    """The share of genuine calls accepted at the default rate."""


@dataclass(frozen=True)
class _Looks:
    """One row for each look at each claim on each call."""

    scores: Scores
    second: np.ndarray
    """The large network's score, at the looks that ask for it, and NaN at the others."""
    call: np.ndarray
    caller: np.ndarray
    claim: np.ndarray

    @property
    def target(self) -> np.ndarray:
        return self.caller == self.claim


def _evidence_at_each_look(engine: Engine, samples: np.ndarray) -> list[Evidence]:
    call, found = engine.open(thorough=True), {}

    model, answers = engine.model, {}

    def note() -> None:
        now = call.evidence
        if now.handset and now.speech_seconds >= MIN_SECONDS and (now.position in LOOKS or call.ended):
            if model.opinion and (now.position == OPINION_LOOK or call.ended) and now.steps not in answers:
                answers[now.steps] = model.large_network.embed(speech_of(now.latest))
            heard = {model.large_id: np.sum([*answers.values()], 0)} if now.steps in answers else {}
            found[now.steps] = replace(now, pooled=now.pooled.copy(), mixtures=now.mixtures.copy(), embeddings=heard)

    def one_block_at_a_time() -> Iterator[bytes]:
        for start in range(0, len(samples), BLOCK * STEP):
            if call.evidence.position < LOOKS[-1]:
                yield samples[start : start + BLOCK * STEP].tobytes()
                note()

    play(engine, call, one_block_at_a_time())
    note()
    return list(found.values())


def _rehearse(model: Model, approach: Approach, rehearsal: Rehearsal) -> _Looks:
    """In groups: one is enrolled and is the cohort while the others' speakers, strangers to it, are the impostors."""
    engine = Engine(model, Policy(approach=approach))
    heard = {name: listen(engine, [samples.tobytes()]) for name, samples in rehearsal.enrolments.items()}
    prints = {name: voiceprint for name in heard if (voiceprint := voiceprint_of(model, [heard[name]]))}
    names, groups = sorted(prints, key=shuffled)[: 2 * SITE_VOICES], []
    numbers = {name: number for number, name in enumerate(names)}
    for members in (names[::2], names[1::2]) if len(names) >= MIN_SPEAKERS else ():
        site = {name: prints[name] for name in members}
        scorer = Scorer(model, engine.policy, site)
        groups.append((members, scorer, scorer.claimed(site)))
    rows, callers = [], set()
    for call, (caller, samples) in enumerate(track(rehearsal.calls, f"Calibrating {approach}")):
        for evidence in _evidence_at_each_look(engine, samples) if caller in numbers else ():
            assert evidence.handset
            callers.add(caller)
            for members, scorer, claimed in groups:
                claims = [members.index(caller)] if caller in members else list(range(len(members)))
                scores = scorer.scores(claimed, evidence.pooled, evidence.mixtures, evidence.handset)
                second = scorer.second_scores(claimed, evidence.embeddings.get(model.large_id))
                columns = [*(getattr(scores, f.name) for f in fields(scores)), second, call, numbers[caller]]
                rows.append([c[claims] for c in np.broadcast_arrays(*columns, [numbers[name] for name in members])])
    if len(callers) < MIN_SPEAKERS:
        raise InputError(
            f"calibration needs {MIN_SPEAKERS} speakers with speech to enrol and to call; {len(callers)} have it"
        )
    joined = [np.concatenate(column) for column in zip(*rows, strict=True)]
    return _Looks(Scores(*joined[:-4]), *joined[-4:])


def _logistic(x: np.ndarray, target: np.ndarray, prior: np.ndarray, n_speakers: int) -> np.ndarray:
    """Weights that make `x @ weights` a log-likelihood ratio. With few speakers they stay near `prior`."""
    if target.all() or not target.any():
        return prior
    sign = np.where(target, 1, -1)
    share = np.where(target, 0.5 / target.sum(), 0.5 / (~target).sum())
    pull = 0.02 / n_speakers * np.square(x).mean(0) + 1e-9

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margin, moved = sign * (x @ weights), weights - prior
        gradient = 2 * pull * moved - (share * sign * special.expit(-margin)) @ x
        return share @ np.logaddexp(0, -margin) + pull @ moved**2, gradient

    return optimize.minimize(cost, prior, jac=True, method="BFGS").x


def _by_compensation(x: np.ndarray, looks: _Looks, priors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights for each compensation, and the ratios that they give."""
    weights, compensation = priors.copy(), looks.scores.compensation
    for index in np.unique(compensation):
        rows = compensation == index
        weights[index] = _logistic(x[rows], looks.target[rows], priors[index], len(set(looks.caller[rows])))
    return weights, (x * weights[compensation]).sum(1)


def _thresholds(ratios: np.ndarray, looks: _Looks) -> tuple[np.ndarray, Promise]:
    """For each rate, what so few impostors reach at any look, taken high enough to allow for the luck of the draw."""
    n_speakers = int(max(looks.claim.max(), looks.caller.max())) + 1
    _, first, trial = np.unique(looks.call * n_speakers + looks.claim, return_index=True, return_inverse=True)
    peaks = np.full(len(first), -np.inf)
    np.maximum.at(peaks, trial, ratios)
    genuine, order = peaks[looks.target[first]], np.argsort(-peaks)
    impostors = order[~looks.target[first[order]]]
    rng, draws = np.random.default_rng(0), []
    for _ in range(200):
        times_drawn = rng.poisson(1, n_speakers) + 1e-6
        passed = (times_drawn[looks.caller[first[impostors]]] * times_drawn[looks.claim[first[impostors]]]).cumsum()
        draws.append(peaks[impostors[np.searchsorted(passed, _SAME_SEX * RATES * passed[-1])]])
    thresholds = np.quantile(draws, _CONFIDENCE, axis=0)
    measured = _SAME_SEX * RATES * n_speakers**2 / 2 >= _MIN_ERRORS
    if measured.any():
        lowest = int(measured.argmax())
        extrapolated = thresholds[lowest] + _TAIL_SLOPE * np.log(RATES[lowest] / RATES)
    else:  # no true log-likelihood ratio lets more than this through
        extrapolated = -np.log(_SAME_SEX * RATES)
    thresholds = np.maximum(np.where(measured, thresholds, np.maximum(thresholds, extrapolated)), 0)
    accepted = float((genuine >= np.interp(Policy().false_accept_rate, RATES, thresholds)).mean())
    return thresholds, Promise(n_speakers, float(RATES[lowest]) if measured.any() else None, accepted)


def calibrate_default(bundle: Bundle, rehearsal: Rehearsal, keep_network: bool = False) -> tuple[Bundle, Promise]:
    """Refit the fused system and any second opinion. With `keep_network` only the fusion with the GMMs changes, and
    no threshold falls."""
    model = Model(bundle.replacing(opinion=None) if keep_network else bundle)
    old, looks, row = model.calibration, _rehearse(model, Approach.FUSED, rehearsal), APPROACHES.index(Approach.FUSED)
    x = terms(looks.scores.network, looks.scores.seconds)
    network = old.network if keep_network else _logistic(x, looks.target, old.network, len(set(looks.caller)))
    fusion, ratios = _by_compensation(np.c_[x @ network, looks.scores.gmm_lead, np.ones(len(x))], looks, old.fusion)
    thresholds = old.thresholds.copy()
    thresholds[row], promise = _thresholds(ratios, looks)
    if keep_network:
        thresholds = np.maximum(thresholds, old.thresholds)
    if model.opinion:
        x, asked = np.c_[ratios, terms(looks.second, looks.scores.seconds)], ~np.isnan(looks.second)
        weights = _logistic(x[asked], looks.target[asked], model.opinion.fusion, len(set(looks.caller)))
        second_thresholds, promise = _thresholds(np.where(asked, x @ weights, -1e6), looks)
        bundle = bundle.replacing(opinion=replace(model.opinion, fusion=weights, thresholds=second_thresholds))
    return bundle.replacing(calibration=replace(old, network=network, fusion=fusion, thresholds=thresholds)), promise


def calibrate_paper(bundle: Bundle, rehearsal: Rehearsal) -> Bundle:
    """Refit the paper's five systems. The first three each use one compensation; II and III share them."""
    model = Model(bundle.replacing(opinion=None))
    weights, thresholds = model.calibration.gmm.copy(), model.calibration.thresholds.copy()
    for approach in (Approach.BASELINE, Approach.CMS, Approach.I, Approach.II, Approach.III):
        looks = _rehearse(model, approach, rehearsal)
        x, used = terms(looks.scores.gmm, looks.scores.seconds), looks.scores.compensation
        if approach is Approach.II:  # too few seen handsets are rejected to fit the global bias by itself
            weights[COMPENSATIONS.index(Compensation.GLOBAL_BIAS)] = weights[COMPENSATIONS.index(Compensation.BIAS)]
        elif approach is not Approach.III:
            weights = _by_compensation(x, looks, weights)[0]
        thresholds[APPROACHES.index(approach)] = _thresholds((x * weights[used]).sum(1), looks)[0]
    return bundle.replacing(calibration=replace(model.calibration, gmm=weights, thresholds=thresholds))
