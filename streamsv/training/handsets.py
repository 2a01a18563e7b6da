"""Training the handset selector, the biases and the background models."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster import vq

from streamsv.audio import RATE
from streamsv.engine.extractor import NeuralVad
from streamsv.errors import InputError
from streamsv.features.cepstra import N_FEATURES, Cepstra
from streamsv.features.framing import BLOCK, HOP, Framer, stack
from streamsv.features.level import foreground
from streamsv.features.normalising import normalise_gain
from streamsv.features.spectrum import analyse
from streamsv.handset.compensation import mean_offset
from streamsv.handset.jensen import handset_probabilities, jensen_difference
from streamsv.handset.selector import LATEST_FRAMES, N_SHAPE, UNKNOWN, Handsets, residual_bias
from streamsv.models.gmm import Gmm
from streamsv.models.tdnn import Tdnn
from streamsv.progress import track
from streamsv.training.corpus import shuffled
from streamsv.training.mixtures import fit_gmm, fit_transform
from streamsv.verify.model import Ubms

MIN_SECONDS = 20
"""Of speech for each handset."""

_MISFIT_SHARE = 0.02  # of calls on seen handsets, from speakers outside training, that fail the test of fit
_SHRINKAGE = 0.3  # of the correlations between residual biases, which a few dozen voices estimate poorly
_FOLDS = 8
_DAYS_APART = 1.2  # two calls differ more than two stretches of one recording
_SEEN_WEIGHT = 10  # in choosing phi, rejecting a seen handset is as bad as missing this many unseen ones
_MAX_STRETCHES = 4000


@dataclass(frozen=True, eq=False)
class SpeechFrames:
    """The speech frames of one recording."""

    speaker: str
    handset: str
    frames: np.ndarray


def speech_frames(gate_network: Tdnn, samples: np.ndarray) -> np.ndarray:
    """Return the cepstra (n_frames, n_features) that a call of these samples would give the GMMs."""
    gate = NeuralVad(gate_network)
    cepstra = Cepstra()
    spans = stack(Framer().steps(samples.tobytes())).spans
    rows = analyse(spans)
    passed = []
    for start in range(0, len(rows) - BLOCK + 1, BLOCK):
        if gate.is_speech(normalise_gain(rows[start : start + BLOCK])):
            _, kept = foreground(spans[start : start + BLOCK])
            passed.append(cepstra.advance(rows[start + kept]))
    return np.concatenate([np.empty((0, N_FEATURES), np.float32), *passed])


def find_classes(recordings: Sequence[SpeechFrames], n_classes: int) -> list[str]:
    """Name a class for each unlabelled recording, by clustering their biases. The most central is `reference`.

    A class with too little speech or a single speaker is no handset, so there may be fewer than `n_classes`.
    """
    everyone = fit_gmm(np.concatenate([r.frames for r in recordings]))
    biases = np.array([fit_transform(everyone, r.frames)[1, :N_SHAPE] for r in track(recordings, "Finding classes")])
    for n in range(min(n_classes, len(recordings)), 1, -1):
        starts = (biases[np.random.default_rng(seed).choice(len(biases), n, replace=False)] for seed in range(30))
        centres = min((vq.kmeans(biases, start) for start in starts), key=lambda found: found[1])[0]
        centres = centres[np.linalg.norm(centres, axis=1).argsort()]
        names = [f"class{index + 1}" if index else "reference" for index in vq.vq(biases, centres)[0]]
        if not _shortfall([replace(r, handset=name) for r, name in zip(recordings, names, strict=True)]):
            return names
    raise InputError(f"found no two classes of handset with two speakers and {MIN_SECONDS} s of speech each")


def train_handsets(recordings: Sequence[SpeechFrames], reference: str, first_order: bool) -> tuple[Handsets, Ubms]:
    """Train the selector, the transforms and the UBMs. `reference` names the handset whose speech counts as clean."""
    names = sorted({r.handset for r in recordings})
    if UNKNOWN in names:
        raise InputError(f"no handset may be named {UNKNOWN!r}: events use that word for a rejected one")
    if reference not in names:
        raise InputError(f"no handset is named {reference!r}; choose one with --reference: {', '.join(names)}")
    if problem := _shortfall(recordings):
        raise InputError(problem)
    frames = _frames_by_handset(recordings, names)
    gmms = [fit_gmm(x) for x in track(frames, "Handset mixtures")]
    clean = gmms[names.index(reference)]
    distorted = np.concatenate([x for name, x in zip(names, frames, strict=True) if name != reference])
    transforms = np.array([fit_transform(clean, x, first_order) for x in track([*frames, distorted], "Biases")])
    rejection = _fit_rejection(recordings, names)
    centred = [r.frames + mean_offset(clean, r.frames) for r in recordings if r.handset == reference]
    with_cms = fit_gmm(np.concatenate(centred))
    return Handsets(np.array(names), _stacked(gmms), transforms, *rejection), Ubms(clean, with_cms)


def fit_phi(mean_log_likelihoods: np.ndarray, handsets: np.ndarray) -> float:
    """Fit phi. Each stretch of speech, scored without its own handset's GMM, stands in for an unseen handset."""
    n_stretches, n_handsets = mean_log_likelihoods.shape
    others = mean_log_likelihoods[np.arange(n_handsets) != handsets[:, None]].reshape(n_stretches, -1)
    seen, unseen = (np.sort(jensen_difference(handset_probabilities(x))) for x in (mean_log_likelihoods, others))
    gains = np.searchsorted(unseen, seen) - _SEEN_WEIGHT * np.arange(n_stretches)
    return float(seen[gains.argmax()])


def _shortfall(recordings: Sequence[SpeechFrames]) -> str | None:
    n_frames: Counter[str] = Counter()
    for recording in recordings:
        n_frames[recording.handset] += len(recording.frames)
    if len(n_frames) < 2:
        return "the selector needs at least two handsets"
    for name, count in n_frames.items():
        n_speakers = len({r.speaker for r in recordings if r.handset == name and len(r.frames) >= LATEST_FRAMES})
        if count * HOP < MIN_SECONDS * RATE or n_speakers < 2:
            return (
                f"handset {name!r} has {count * HOP / RATE:.0f} s of speech to train on, and {n_speakers} speakers "
                f"with 3 s in one recording; it needs {MIN_SECONDS} s and 2"
            )
    return None


def _frames_by_handset(recordings: Sequence[SpeechFrames], names: list[str]) -> list[np.ndarray]:
    return [np.concatenate([r.frames for r in recordings if r.handset == name]) for name in names]


def _stacked(gmms: list[Gmm]) -> Gmm:
    return Gmm(*(np.array(a, np.float32) for a in zip(*((g.weights, g.means, g.variances) for g in gmms), strict=True)))


def _whitener(biases: np.ndarray) -> np.ndarray:
    spread = biases.T @ biases / len(biases)
    spread = (1 - _SHRINKAGE) * spread + np.diag(_SHRINKAGE * spread.diagonal() + 1e-4)
    return np.linalg.cholesky(np.linalg.inv(spread))


def _fit_whitener(biases: np.ndarray, speakers: list[str]) -> np.ndarray:
    """Fit the misfit's whitener. Its scale comes from speakers that it was not fitted on, who lie further out."""
    fold = np.unique(speakers, return_inverse=True)[1] % _FOLDS
    misfits = [np.square(biases[fold == n] @ _whitener(biases[fold != n])).sum(1) for n in np.unique(fold)]
    return _whitener(biases) / np.sqrt(np.quantile(np.concatenate(misfits), 1 - _MISFIT_SHARE))


def _fit_rejection(recordings: Sequence[SpeechFrames], names: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit phi, the whitener and the nearness, on stretches as long as a call's, by GMMs new to their speaker."""
    halves: tuple[list[SpeechFrames], list[SpeechFrames]] = [], []
    for name in names:
        usable = [r for r in recordings if r.handset == name and len(r.frames) >= LATEST_FRAMES]
        places = {speaker: n for n, speaker in enumerate(sorted({r.speaker for r in usable}, key=shuffled))}
        for recording in usable:
            halves[2 * places[recording.speaker] >= len(places)].append(recording)
    likelihoods = []
    labels = []
    residuals = []
    speakers = []
    for taught, tested in track([halves, halves[::-1]], "Rejection thresholds"):
        gmms = [fit_gmm(x) for x in _frames_by_handset(taught, names)]
        selector = _stacked(gmms)
        stretches = [(r, end) for r in tested for end in range(LATEST_FRAMES, len(r.frames) + 1, LATEST_FRAMES)]
        for recording, end in stretches[:: -(-2 * len(stretches) // _MAX_STRETCHES)]:
            frames = recording.frames[end - LATEST_FRAMES : end]
            likelihoods.append(selector.log_likelihoods(frames) / LATEST_FRAMES)
            labels.append(names.index(recording.handset))
            residuals.append(residual_bias(gmms[likelihoods[-1].argmax()], frames))
            speakers.append(recording.speaker)
    whitener = _fit_whitener(np.array(residuals), speakers)
    alike = np.equal(speakers[1:], speakers[:-1]) & (np.diff(labels) == 0)
    distances = np.linalg.norm(np.diff(residuals, axis=0)[alike] @ whitener, axis=1)
    nearness = _DAYS_APART * np.quantile(distances, 0.95) if alike.any() else 1.0
    return np.array(fit_phi(np.array(likelihoods), np.array(labels))), whitener, np.array(nearness)
