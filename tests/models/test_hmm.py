from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from streamsv.models.gmm import Gmm
from streamsv.models.hmm import N_SILENCES, Search, Words

LENGTHS = np.array([1] * N_SILENCES + [2, 3, 1])
SPOKEN = range(N_SILENCES, len(LENGTHS))


def random_words(rng):
    shape = LENGTHS.sum(), 2, 3
    arrays = rng.dirichlet([1, 1], shape[0]), rng.normal(0, 5, shape), rng.uniform(0.5, 2, shape)
    return Words(np.array([""] * N_SILENCES + ["a", "b", "c"]), LENGTHS, Gmm(*(a.astype(np.float32) for a in arrays)))


def slow_best(densities, text):
    """The best path's score by plain recursion; with no text, through any words."""

    @cache
    def between(t, place):
        if t == len(densities):
            return 0 if text is None or place == len(text) else -np.inf
        choices = SPOKEN if text is None else text[place] if place < len(text) else []
        silent = densities[t, :N_SILENCES].max() + between(t + 1, place)
        return max([silent, *(within(t, place, word, 0) - 30 for word in choices)])

    @cache
    def within(t, place, word, n):
        if t == len(densities):
            return -np.inf
        onward = between(t + 1, place + 1) if n + 1 == LENGTHS[word] else within(t + 1, place, word, n + 1)
        return densities[t, LENGTHS[:word].sum() + n] + max(within(t + 1, place, word, n), onward)

    return between(0, 0)


@given(
    st.lists(st.lists(st.sampled_from(SPOKEN), min_size=1, max_size=2), min_size=1, max_size=3),
    st.integers(9, 25),
    st.lists(st.integers(1, 8), max_size=3),
    st.integers(0, 999),
)
def test_viterbi_finds_the_best_path_whole_or_in_pieces(text, n_frames, cuts, seed):
    rng = np.random.default_rng(seed)
    words, x = random_words(rng), rng.normal(0, 5, (n_frames, 3)).astype(np.float32)
    gmm = words.states
    densities = (np.log(gmm.weights) + stats.norm.logpdf(x[:, None, None], gmm.means, gmm.variances**0.5).sum(-1)).max(
        -1
    )
    search, best = Search(words, text), slow_best(densities, text)
    for piece in np.split(x, sorted(set(cuts))):
        search.advance(piece)
    assert search.shortfall == pytest.approx(slow_best(densities, None) - best, abs=0.02)
    assert densities[np.arange(n_frames), search.align(x)].sum() - 30 * len(text) == pytest.approx(best, abs=0.02)


def test_too_few_frames_have_no_alignment():
    assert Search(random_words(np.random.default_rng(0)), [[5], [5]]).align(np.zeros((5, 3), np.float32)) is None
