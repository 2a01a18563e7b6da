"""Training word HMMs from recordings and their texts alone: a flat start, then Viterbi re-estimation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsv.models.gmm import Gmm
from streamsv.models.hmm import N_SILENCES, SILENCE, Search, Words
from streamsv.progress import track

_FIRST_LENGTH = 6  # states in every word, until their durations are known
_PHONEME_FRAMES = 11  # there is no lexicon, so a word has a phoneme for each 110 ms that it lasts
_VARIANCE_FLOOR = 0.05  # of each feature's own


class Utterance(NamedTuple):
    """The feature frames of some digits, and their words."""

    frames: np.ndarray
    text: Sequence[str]


def _fitted(names: np.ndarray, lengths: np.ndarray, moments: np.ndarray) -> Words:
    """Estimate the words from their moments. A centre that few frames chose stays near the mean of all."""
    overall = moments.sum((0, 1)) / moments[..., 0].sum()
    moments = moments + 0.5 * overall
    means, squares = np.split(moments[..., 1:] / moments[..., :1], 2, -1)
    counts = moments[..., 0]
    mean, square = np.split(overall[1:], 2)
    variances = np.maximum(squares - means**2, _VARIANCE_FLOOR * (square - mean**2) + 1e-6)
    arrays = counts / counts.sum(1, keepdims=True), means, variances
    return Words(names, lengths, Gmm(*(np.ascontiguousarray(array, np.float32) for array in arrays)))


def _from_states(
    names: np.ndarray, lengths: np.ndarray, utterances: Sequence[Utterance], alignments: Sequence[np.ndarray | None]
) -> Words:
    """Make words with one Gaussian for each state."""
    shape = lengths.sum(), 1, utterances[0].frames.shape[1]
    blank = Words(names, lengths, Gmm(*(np.ones(s, np.float32) for s in (shape[:2], shape, shape))))
    return _reestimated(blank, utterances, alignments)


def _reestimated(words: Words, utterances: Sequence[Utterance], alignments: Sequence[np.ndarray | None]) -> Words:
    pairs = ((u.frames, states) for u, states in zip(utterances, alignments, strict=True) if states is not None)
    return _fitted(words.names, words.lengths, np.asarray(sum(words.moments(*pair).astype(float) for pair in pairs)))


def _alignments(words: Words, utterances: Sequence[Utterance]) -> list[np.ndarray | None]:
    numbers = {name: number for number, name in enumerate(words.names.tolist())}
    return [Search(words, [[numbers[name]] for name in u.text]).align(u.frames) for u in utterances]


def refined(words: Words, utterances: Sequence[Utterance], n_rounds: int) -> Words:
    """Improve the words by rounds of Viterbi training."""
    for _ in range(n_rounds):
        words = _reestimated(words, utterances, _alignments(words, utterances))
    return words


def _flat_start(names: np.ndarray, utterance: Utterance) -> np.ndarray:
    """Share the louder frames evenly among the text's states, and the rest among the silences by their level."""
    energies = utterance.frames[:, 0]
    loud = energies > (np.quantile(energies, 0.1) * 2 + np.quantile(energies, 0.95)) / 3
    numbers = np.array([names.tolist().index(name) - N_SILENCES for name in utterance.text])
    chain = (N_SILENCES + _FIRST_LENGTH * numbers[:, None] + np.arange(_FIRST_LENGTH)).ravel()
    states = np.clip(-energies / 2.5, 0, N_SILENCES - 1).astype(np.int64)
    states[loud] = chain[np.arange(loud.sum()) * len(chain) // max(loud.sum(), 1)]
    return states


def _resized(words: Words, utterances: Sequence[Utterance], states_per_phoneme: int) -> Words:
    """Give each word the states that its duration calls for, which share each of its sayings evenly."""
    alignments = _alignments(words, utterances)
    sayings = []
    for states in (states for states in alignments if states is not None):
        which = words.word_of_state[states]
        starts = np.flatnonzero(np.r_[True, (np.diff(which) != 0) | (np.diff(states) < 0)])
        sayings += [(which[at], piece) for at, piece in zip(starts, np.split(states, starts[1:]), strict=True)]
    durations = [
        np.median([len(piece) for w, piece in sayings if w == word] or [0]) for word in range(len(words.names))
    ]
    phonemes = np.clip(np.rint(np.array(durations) / _PHONEME_FRAMES), 2, 6).astype(int)
    lengths = np.where(words.names == SILENCE, 1, states_per_phoneme * phonemes)
    for word, piece in sayings:  # views into the alignments
        piece[:] = lengths[:word].sum() + np.arange(len(piece)) * lengths[word] // len(piece)
    return _from_states(words.names, lengths, utterances, alignments)


def _split(words: Words, n_centres: int, rng: np.random.Generator) -> Words:
    """Split each state's heaviest centres in two, up to `n_centres` in all."""
    gmm = words.states
    rows = np.arange(len(words.states.weights))[:, None]
    heaviest = np.argsort(-gmm.weights)[:, : n_centres - gmm.weights.shape[1]]
    weights = gmm.weights.copy()
    means = gmm.means.copy()
    variances = gmm.variances[rows, heaviest]
    nudge = 0.2 * np.sqrt(variances) * rng.standard_normal(variances.shape, np.float32)
    weights[rows, heaviest] /= 2
    means[rows, heaviest] += nudge
    pairs = (weights, weights[rows, heaviest]), (means, gmm.means[rows, heaviest] - nudge), (gmm.variances, variances)
    return Words(words.names, words.lengths, Gmm(*map(np.hstack, pairs)))


def train_words(utterances: Sequence[Utterance], states_per_phoneme: int, n_centres: int) -> Words:
    """Train the paper's topology: p states for each phoneme, and q Gaussians in each state."""
    vocabulary = sorted({name for u in utterances for name in u.text})
    rng = np.random.default_rng(0)
    names = np.array([SILENCE] * N_SILENCES + vocabulary)
    lengths = np.where(names == SILENCE, 1, _FIRST_LENGTH)
    words = _from_states(names, lengths, utterances, [_flat_start(names, u) for u in utterances])
    words = refined(_resized(refined(words, utterances, 6), utterances, states_per_phoneme), utterances, 3)
    for _ in track(range((n_centres - 1).bit_length()), "Word models"):
        words = refined(_split(words, n_centres, rng), utterances, 3)
    return words
