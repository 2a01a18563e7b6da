import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsv.engine.offline import listen
from streamsv.training.faults.spectral import lpc_vocoder
from streamsv.training.signals import at_level
from streamsv.verify.line import EXCESS, N_AXES, line_fault, sharing
from tests.support.speech import VOICES, as_pcm, speech

ORDINARY = np.zeros(N_AXES + 3)


def line_vectors(engine, *recordings):
    return engine.model.line_vectors(np.stack([listen(engine, [x.tobytes()]).pooled for x in recordings]))


@given(st.integers(0, 999))
def test_a_penalty_never_raises_a_score_and_is_the_same_either_way_round(seed):
    lines = np.random.default_rng(seed).normal(0, [2] * N_AXES + [0.1] * 3, (2, N_AXES + 3))
    (share,), (penalty,) = sharing(lines[:1], lines[1], ORDINARY)
    assert 0 <= share <= 1
    assert 0 <= penalty == pytest.approx(sharing(lines[1:], lines[0], ORDINARY)[1][0])


def test_a_line_that_the_whole_site_shares_is_left_to_its_cohort():
    line = np.r_[np.full(N_AXES, 2.0), 0.1, 0, 0]
    assert sharing(line[None], line, ORDINARY)[1] > 0.2
    assert sharing(line[None], line, line)[1] == 0


@pytest.mark.parametrize("voice", VOICES)
def test_a_sound_line_has_no_fault(engine, voice):
    heard = listen(engine, [speech(voice).tobytes()])
    assert line_fault(engine.model.line_vectors(heard.pooled[None])[0], heard.quality) is None


def test_a_fault_costs_something_only_when_both_sides_have_it(engine):
    plain = speech("linda", "enrol"), speech("john")
    spoilt = (as_pcm(lpc_vocoder(at_level(x.astype(np.float32)), np.random.default_rng(1))) for x in plain)
    enrolled, _, enrolled_spoilt, call_spoilt = lines = line_vectors(engine, *plain, *spoilt)
    _, (on_one_side, on_both) = sharing(np.stack([enrolled, enrolled_spoilt]), call_spoilt, ORDINARY)
    assert lines[2:, EXCESS].mean() > lines[:2, EXCESS].mean()
    assert on_both > 0.02 > on_one_side
