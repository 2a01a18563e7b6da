from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsv.features.framing import BLOCK, STEP, Framer, stack
from streamsv.features.level import foreground
from streamsv.features.packet_loss import LONGEST_HOLE, SHORTEST_HOLE, close_holes, new_run
from tests.support.speech import as_pcm, keyed, speech, with_loss

SPEECH = as_pcm(speech("linda")[:80_000])


def steps_of(samples):
    return stack(Framer().steps(samples.astype(np.int16).tobytes()))


@given(st.lists(st.tuples(st.integers(-200, 200), st.sampled_from([1, 1, 1, 2, 39, 40, 160, 800, 900])), max_size=30))
def test_a_run_of_equal_samples_is_cut_as_the_plain_rule_says(runs):
    samples = [value for value, length in runs for _ in range(length)]
    found = [list(run) for _, run in groupby(samples)]
    expected = [x for run in found for x in (run if len(run) < SHORTEST_HOLE else run[LONGEST_HOLE:])]
    assert close_holes(np.array([*samples, 999], np.int16), new_run())[0].tolist() == expected


@pytest.mark.parametrize("filler", [0, 8])
def test_lost_packets_are_left_out_and_counted(filler):
    steps = steps_of(with_loss(SPEECH, 0.25, filler))
    windows = np.lib.stride_tricks.sliding_window_view(steps.samples, 100)
    assert np.mean(np.ptp(windows, axis=1) == 0) < 0.001
    assert steps.n_lost.sum() / (steps.n_lost.sum() + len(steps.samples)) == pytest.approx(0.25, abs=0.07)
    assert not steps_of(SPEECH).n_lost.any()


def test_dc_is_taken_out():
    plain, shifted = steps_of(SPEECH), steps_of(SPEECH + 6000)
    assert np.abs(plain.samples - shifted.samples).max() <= 1


@pytest.mark.parametrize("detuned", [0.99, 1, 1.01])
def test_keypad_tones_are_left_out_even_under_speech(detuned):
    tones = keyed(len(SPEECH), detuned)
    assert len(steps_of(tones).samples) == 0
    heard = steps_of(SPEECH + tones).samples.astype(float)
    assert heard.std() < 1.15 * steps_of(SPEECH).samples.std() < (SPEECH + tones).std()
    assert len(heard) > 0.45 * len(steps_of(SPEECH).samples)


@given(st.lists(st.integers(0, len(SPEECH)), max_size=12))
def test_steps_in_pieces_are_the_whole_recordings(cuts):
    samples, framer = with_loss(SPEECH + keyed(len(SPEECH)) + 900, 0.1).astype(np.int16), Framer()
    records = [record for piece in np.split(samples, sorted(cuts)) for record in framer.steps(piece.tobytes())]
    assert records == Framer().steps(samples.tobytes())


def test_a_block_keeps_its_loud_steps_and_their_neighbours_whatever_a_click_does():
    gains = np.array([30] * 8 + [1000] * 4 + [30] * 6)
    spans = np.random.default_rng(0).choice([-1, 1], (BLOCK, STEP)) * gains[:, None]
    spans[9] *= 30
    level, kept = foreground(spans.astype(np.int16))
    assert (round(level), kept.tolist()) == (-30, list(range(6, 16)))
