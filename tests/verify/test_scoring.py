import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsv.engine.engine import Engine
from streamsv.engine.offline import listen
from streamsv.errors import InputError
from streamsv.handset.compensation import Approach
from streamsv.verify.enrolment import voiceprint_of
from streamsv.verify.policy import Policy
from streamsv.verify.score_norm import Cohort, nearest_mean, unit
from streamsv.verify.scorer import Scorer
from tests.support.speech import crowd, speech


@given(st.integers(2, 80), st.integers(0, 999))
def test_a_claimed_speaker_is_left_out_of_their_own_cohort(n_voices, seed):
    scores = np.random.default_rng(seed).standard_normal(n_voices)
    for place in range(n_voices):
        raised = scores.copy()
        raised[place] = 99
        assert nearest_mean(raised, np.array([[place, -1]]), 4) == pytest.approx(
            nearest_mean(scores, np.array([[place, -1]]), 4)
        )
        assert np.median(np.delete(scores, place)) <= nearest_mean(scores, np.array([[place, -1]]), 4) + 1e-9 < 99


def test_a_sites_own_voices_bring_down_the_scores_of_a_population_that_all_sound_alike():
    rng = np.random.default_rng(0)
    general = unit(rng.standard_normal((800, 128), np.float32))
    alike = unit(unit(rng.standard_normal((200, 128), np.float32)) + 0.8 * general[0])

    def impostors(site):
        cohort, places = Cohort(general, dict(enumerate(site)), {}), np.full((99, 1), -1)
        return cohort.scores(alike[101:], cohort.enrolled_means(alike[101:], places), places, alike[100]).mean()

    assert impostors(alike[:0]) > 1
    assert impostors(alike[:4]) < impostors(alike[:0]) / 4
    assert impostors(alike[:100]) < 0


@pytest.fixture(scope="module")
def people(model):
    """An enrolment and a call of each of nine voices, both as voiceprints."""
    engine = Engine(model, Policy())
    return {
        name: [voiceprint_of(model, [listen(engine, [x.tobytes()])]) for x in recordings]
        for name, *recordings in crowd([0.85, 1, 1.17])
    }


@pytest.mark.parametrize("claimed_is_in_the_cohort", [True, False])
def test_a_second_id_of_one_voice_costs_it_nothing(model, engine, people, claimed_is_in_the_cohort):
    site = {name: prints[0] for name, prints in people.items() if claimed_is_in_the_cohort or name != "linda100"}
    heard, llrs = listen(engine, [speech("linda")[:48_000].tobytes()]), []
    for voices in site, site | {"again": people["linda100"][1]}:
        scorer = Scorer(model, Policy(), voices)
        claimed = scorer.prepare({"linda100": people["linda100"][0]})
        llrs += [*scorer.llrs(claimed, heard)]
    assert claimed.aliases[0] == ["linda100", "again"]
    assert llrs[1] == pytest.approx(llrs[0], abs=0.5)


def test_a_voice_that_is_on_many_ids_stays_in_the_cohort(model, people):
    scorer = Scorer(model, Policy(), dict.fromkeys("abcdef", people["john100"][0]))
    assert scorer.prepare({"a": people["john100"][0]}).aliases[0] == ["a"]


@pytest.mark.parametrize("approach", Approach)
def test_a_lower_rate_never_lowers_the_threshold(model, approach):
    thresholds = [
        Scorer(model, Policy(rate, approach), {}).thresholds.accept() for rate in np.geomspace(0.1, 0.0001, 15)
    ]
    assert thresholds == sorted(thresholds)
    assert 0 < thresholds[0] < thresholds[-1]


def test_thresholds_are_cautious_until_a_site_has_voices_and_stricter_on_each_further_try(model, scorer, voiceprints):
    assert (
        Scorer(model, Policy(), voiceprints).thresholds.accept()
        < scorer.thresholds.accept()
        < scorer.thresholds.accept(1 / 4)
    )
    assert scorer.thresholds.accept(1 / 4**4) < scorer.thresholds.accept(1 / 4**5)


@pytest.mark.parametrize("rate", [0, 1, -0.01, float("nan")])
@pytest.mark.parametrize("name", ["false_accept_rate", "false_reject_rate"])
def test_a_rate_that_cannot_be_promised_is_refused(name, rate):
    with pytest.raises(InputError, match=name):
        Policy(**{name: rate})
