import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import distance

from streamsv.handset.compensation import Approach, RunningCms, compensation_for, handset_name
from streamsv.handset.jensen import handset_probabilities, jensen_difference
from streamsv.handset.selector import EARLIEST_FRAMES, N_SHAPE, Handset, Selector, same_handset

BLOCK_FRAMES = 54


def drawn_from(gmm, n_frames, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.choice(len(gmm.weights), n_frames, p=gmm.weights.astype(float) / gmm.weights.sum(dtype=float))
    return rng.normal(gmm.means[centres], np.sqrt(gmm.variances[centres])).astype(np.float32)


def decided(handsets, frames, phi=0.0):
    selector = Selector(handsets, phi)
    for start in range(0, len(frames), BLOCK_FRAMES):
        if handset := selector.hear(frames[start : start + BLOCK_FRAMES]):
            return handset, len(selector.frames)
    raise AssertionError("no decision")


@given(st.lists(st.floats(-2000, 0), min_size=2, max_size=12))
def test_the_jensen_difference_is_the_jensen_shannon_divergence_from_uniform(log_likelihoods):
    alpha = handset_probabilities(np.array(log_likelihoods))
    with np.errstate(invalid="ignore"):
        expected = np.nan_to_num(distance.jensenshannon(alpha + 1e-200, np.ones(len(alpha)))) ** 2
    assert jensen_difference(alpha) == pytest.approx(expected, abs=1e-9)


def test_each_seen_handset_is_named_as_early_as_allowed(model):
    for index, gmm in enumerate(model.handsets.each):
        handset, n_frames = decided(model.handsets, drawn_from(gmm, 999))
        assert (handset.nearest, handset.seen) == (index, True)
        assert n_frames < EARLIEST_FRAMES + BLOCK_FRAMES


def test_a_strange_handset_is_rejected_by_3_s_though_one_known_handset_leads(model):
    frames = drawn_from(model.handsets.each[0], 999)
    strange = frames.copy()
    strange[:, 3:N_SHAPE] += 1.5
    handset, n_frames = decided(model.handsets, strange)
    assert handset.misfit > 1
    assert not handset.seen
    assert n_frames <= 300
    assert not same_handset(handset.signature, decided(model.handsets, frames)[0].signature)
    assert same_handset(handset.signature, decided(model.handsets, strange[300:])[0].signature)


def test_phi_rejects(model):
    assert not decided(model.handsets, drawn_from(model.handsets.each[0], 999), phi=1)[0].seen


@pytest.mark.parametrize(
    ("approach", "if_seen", "if_unseen"),
    [
        ("baseline", "none", "none"),
        ("cms", "cms", "cms"),
        ("I", "bias", "bias"),
        ("II", "bias", "global_bias"),
        ("III", "bias", "cms"),
        ("fused", "bias", "cms"),
    ],
)
def test_the_papers_table_1(model, approach, if_seen, if_unseen):
    seen, unseen = (Handset(0, 0.1, 0.5, flag, np.zeros(N_SHAPE), np.ones(1)) for flag in (True, False))
    assert [compensation_for(Approach(approach), handset) for handset in (seen, unseen)] == [if_seen, if_unseen]
    assert (handset_name(Approach(approach), model.handsets, unseen) == "unknown") == (approach != "I")


def test_cms_leaves_no_trace_of_a_filter_in_any_frame_heard(model):
    background = model.backgrounds.cms
    frames, bias = drawn_from(background, 540), np.zeros(40, np.float32)
    bias[:N_SHAPE] = np.linspace(-3, 3, N_SHAPE)

    def statistics(frames):
        cms, sums = RunningCms(background), background.no_statistics()
        for piece in np.split(frames, [162, 216, 400]):
            cms.accumulate(piece, sums)
        return sums

    np.testing.assert_allclose(statistics(frames + bias), statistics(frames), atol=0.02)
    np.testing.assert_allclose(background.recentre(statistics(frames + bias), N_SHAPE), 0, atol=1e-4)
