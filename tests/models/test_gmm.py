import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from streamsv.models.gmm import Gmm


def random_gmm(rng, *shape):
    return Gmm(rng.dirichlet(np.ones(shape[-2]), shape[:-2]), rng.normal(0, 2, shape), rng.uniform(0.3, 2, shape))


def joint(gmm, x):
    """Log densities (n_frames, ..., n_centres), the slow way."""
    frames = x.reshape(len(x), *[1] * gmm.weights.ndim, -1)
    return np.log(gmm.weights) + stats.norm.logpdf(frames, gmm.means, np.sqrt(gmm.variances)).sum(-1)


@given(st.integers(1, 300), st.integers(1, 20), st.sampled_from([1, 30]), st.integers(0, 999))
def test_likelihoods_and_moments_are_those_of_the_definition(n_frames, n_centres, spread, seed):
    rng = np.random.default_rng(seed)
    several, one, x = (
        random_gmm(rng, 3, n_centres, 5),
        random_gmm(rng, n_centres, 5),
        rng.normal(0, spread, (n_frames, 5)),
    )
    x = x.astype(np.float32)
    np.testing.assert_allclose(several.log_likelihoods(x), special.logsumexp(joint(several, x), -1).sum(0), rtol=1e-4)
    posteriors = special.softmax(joint(one, x), -1)
    for found, moment in zip(one.moments(x), (np.ones((n_frames, 1)), x, x**2), strict=True):
        np.testing.assert_allclose(found, posteriors.T @ moment, rtol=1e-3, atol=2e-3 * spread**2)


def test_a_speaker_scores_the_likelihood_ratio_of_its_map_adapted_means():
    rng = np.random.default_rng(0)
    background = random_gmm(rng, 8, 4)
    enrolment, call = rng.normal(0.5, 2, (2, 200, 4)).astype(np.float32)
    enrolled, heard = background.no_statistics(), background.no_statistics()
    background.accumulate(enrolment, enrolled)
    background.accumulate(call, heard)

    means = (enrolled[:, 1:] + 16 * background.means) / (enrolled[:, :1] + 16)
    gain = joint(Gmm(background.weights, means, background.variances), call) - joint(background, call)
    expected = (special.softmax(joint(background, call), -1) * gain).sum()
    assert (background.speaker(enrolled) * heard).sum() == pytest.approx(expected, rel=1e-3)
