import numpy as np
import pytest
from scipy import stats

from streamsv.errors import InputError
from streamsv.evaluation.metrics import Condition, equal_error_rate
from streamsv.models.gmm import Gmm
from streamsv.training.augment import ChannelSimulator
from streamsv.training.digits import Design, DigitString, utterances
from streamsv.training.handsets import fit_phi
from streamsv.training.mixtures import fit_gmm, fit_transform, reestimate
from streamsv.training.thresholds import Looks, fit_thresholds
from streamsv.verify.calibration import RATES
from tests.support.speech import digits

CENTRES = np.array([[-4, 0, 1], [4, 0, -1], [0, 5, 3], [0, -5, -3]])


def clustered(seed, n_frames=4000):
    rng = np.random.default_rng(seed)
    return rng.normal(CENTRES[rng.integers(4, size=n_frames)], 0.7).astype(np.float32)


def test_em_never_lowers_the_likelihood():
    x = clustered(0)
    gmm, likelihoods = Gmm(np.full(6, 1 / 6), x[:6].astype(float), np.ones((6, 3))), []
    for _ in range(12):
        likelihoods.append(gmm.log_likelihoods(x)[0] / len(x))
        gmm = reestimate(gmm, x, np.full(3, 1e-3))
    assert np.diff(likelihoods).min() > -1e-4
    assert likelihoods[-1] > likelihoods[0] + 0.5


def test_frames_that_are_all_alike_still_give_a_mixture():
    frames = np.ones((50, 3), np.float32)
    assert np.isfinite(fit_gmm(frames, 8).log_likelihoods(frames)).all()


@pytest.mark.parametrize(("first_order", "scale"), [(False, [1, 1, 1]), (True, [1.2, 0.85, 1])])
def test_eq_2_undoes_a_known_distortion(first_order, scale):
    distorted = ((clustered(1) - [2, -1, 0.5]) / scale).astype(np.float32)
    found = fit_transform(fit_gmm(clustered(0), 8), distorted, first_order)
    np.testing.assert_allclose(found, [scale, [2, -1, 0.5]], atol=0.06)


def test_phi_falls_between_a_handset_that_is_known_and_one_left_out():
    rng = np.random.default_rng(0)
    handsets = rng.integers(6, size=500)
    assert 0.1 < fit_phi(rng.normal(0, 0.2, (500, 6)) + 4 * np.eye(6)[handsets], handsets) < 0.45


def test_the_equal_error_rate_is_the_textbooks_and_a_missing_score_counts_against_us():
    target = np.arange(40_000) % 2 == 0
    scores = np.random.default_rng(0).normal(2.0 * target)
    assert equal_error_rate(scores, target) == pytest.approx(stats.norm.cdf(-1), abs=0.005)
    assert equal_error_rate(np.where(target, np.nan, scores), target) == 1
    assert equal_error_rate(np.zeros(len(target)), target) == 0.5


def test_gbsi_eer_gives_each_sex_half_among_impostors_and_among_clients():
    """Ann's one female impostor always wins and her nine male ones never do; the three men are never confused."""
    rows = [("ann", "f", "f", True, score) for score in (1, 2)] + [("ann", "f", "f", False, 3)]
    rows += [("ann", "f", "m", False, 0)] * 9
    rows += [(name, "m", "m", target, target) for name in "xyz" for target in (True, False)]
    names, sexes, callers, target, scores = map(np.array, zip(*rows, strict=True))
    assert Condition("", scores, target, names, None, np.c_[sexes, callers]).balanced_eer == pytest.approx(0.25)


def test_a_threshold_holds_for_the_best_of_many_looks():
    rng, n_speakers, n_looks = np.random.default_rng(0), 150, 10
    caller, claim, _ = (a.ravel() for a in np.indices((n_speakers, n_speakers, n_looks)))
    llrs = rng.normal(6.0 * (caller == claim))
    thresholds, report = fit_thresholds(llrs, Looks(caller, caller, claim))
    true_rates = 1 - stats.norm.cdf(thresholds) ** n_looks
    assert (true_rates <= RATES).all()
    assert true_rates[RATES == 0.01] > 0.003
    assert report.lowest_rate == 0.001


def test_five_sayings_of_each_digit_are_enough_however_long_the_list():
    strings = [DigitString(digits("linda", text), list(text)) for text in ["01234", "56789"] * 5 + ["0000"] * 40]
    taught = utterances(strings, Design().front_end, ChannelSimulator([]), seconds=10)
    assert sum("7" in utterance.text for utterance in taught) == 25
    with pytest.raises(InputError, match="say 1, 2, 3, 4;"):
        utterances(strings[1:], Design().front_end, ChannelSimulator([]), seconds=10)
    assert utterances(strings[:1], Design().front_end, ChannelSimulator([]), seconds=10, whole=False)
