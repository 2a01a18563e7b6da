import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsv.errors import InputError
from streamsv.handset.compensation import Approach
from streamsv.verify.cohort import Cohort, nearest_mean, unit
from streamsv.verify.scoring import Policy, Scorer


@given(st.integers(2, 80), st.integers(0, 999))
def test_a_claimed_speaker_is_left_out_of_their_own_cohort(n_voices, seed):
    scores = np.random.default_rng(seed).standard_normal(n_voices)
    for place in range(n_voices):
        raised = scores.copy()
        raised[place] = 99
        assert nearest_mean(raised, np.array([place]), 4) == pytest.approx(nearest_mean(scores, np.array([place]), 4))
        assert np.median(np.delete(scores, place)) <= nearest_mean(scores, np.array([place]), 4) + 1e-9 < 99


def test_a_sites_own_voices_bring_down_the_scores_of_a_population_that_all_sound_alike():
    rng = np.random.default_rng(0)
    general = unit(rng.standard_normal((800, 128), np.float32))
    alike = unit(unit(rng.standard_normal((200, 128), np.float32)) + 0.8 * general[0])

    def impostors(site):
        cohort, places = Cohort(general, dict(enumerate(site))), np.full(99, -1)
        return cohort.scores(alike[101:], cohort.own_levels(alike[101:], places), places, alike[100]).mean()

    assert impostors(alike[:0]) > 1
    assert impostors(alike[:100]) < 0


@pytest.mark.parametrize("approach", Approach)
def test_a_lower_rate_never_lowers_the_threshold(model, approach):
    thresholds = [Scorer(model, Policy(rate, approach), {}).threshold() for rate in np.geomspace(0.1, 0.0001, 15)]
    assert thresholds == sorted(thresholds)
    assert 0 < thresholds[0] < thresholds[-1]


def test_thresholds_are_cautious_until_a_site_has_voices_and_stricter_on_each_further_try(model, scorer, voiceprints):
    assert Scorer(model, Policy(), voiceprints).threshold() < scorer.threshold() < scorer.threshold(1 / 4)
    assert scorer.threshold(1 / 4**4) < scorer.threshold(1 / 4**5)


@pytest.mark.parametrize("rate", [0, 1, -0.01, float("nan")])
def test_a_rate_that_cannot_be_promised_is_refused(rate):
    with pytest.raises(InputError, match="false_accept_rate"):
        Policy(rate)
