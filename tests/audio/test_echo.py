import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsv.audio.echo import EchoSuppressor
from streamsv.audio.samples import Samples
from tests.support.speech import HANDSETS, as_pcm, speech, through

AGENT = as_pcm(speech("john", "enrol")[:120_000], -20)
CALLER = as_pcm(speech("linda")[:120_000], -26)


def echo_of(agent, delay, decibels=-32):
    return as_pcm(np.pad(through(agent, HANDSETS["nasal"]), (delay, 0))[: len(agent)], decibels)


def cleaned(caller, agent, size=10**9):
    suppressor, pieces = EchoSuppressor(), []
    for at in range(0, len(caller), size):
        suppressor.add_agent(agent[at : at + size].tobytes())
        pieces.append(suppressor.clean(caller[at : at + size].tobytes()))
    return np.frombuffer(b"".join(pieces) + suppressor.clean(b"", last=True), np.int16)


@pytest.mark.parametrize("delay", [0, 900, 6000])
def test_the_agents_echo_is_silenced(delay):
    assert np.count_nonzero(cleaned(echo_of(AGENT, delay), AGENT)) < 0.15 * len(AGENT)


@pytest.mark.parametrize("agent", [AGENT, 0 * AGENT, CALLER, CALLER // 10], ids=["talks", "silent", "same", "echoes"])
def test_the_callers_own_speech_is_untouched_whatever_is_on_the_other_side(agent):
    assert np.array_equal(cleaned(CALLER, agent), CALLER)


def test_an_agent_who_has_stopped_sending_silences_nothing():
    suppressor = EchoSuppressor()
    suppressor.add_agent(CALLER[:8000].tobytes())
    suppressor.clean(bytes(16_000))
    suppressor.clean(bytes(32_000))
    quiet = (CALLER[:8000] // 4).tobytes()
    assert suppressor.clean(quiet, last=True).endswith(quiet)


@given(st.integers(50, 30_000))
def test_the_size_of_the_pieces_changes_nothing(size):
    heard = np.concatenate([echo_of(AGENT, 700)[:30_000], CALLER[:10_000]])
    assert np.array_equal(cleaned(heard, AGENT[:40_000], size), cleaned(heard, AGENT[:40_000]))


@pytest.mark.parametrize("channel", [1, 2])
def test_the_other_channel_of_a_stereo_recording_tells_echo(channel):
    sides = np.c_[echo_of(AGENT, 900), AGENT][:, :: 1 if channel == 1 else -1].repeat(2, 0)
    heard = np.frombuffer(b"".join(Samples(sides, 16_000, channel).pieces()), np.int16)
    assert len(heard) == len(AGENT)
    assert np.count_nonzero(heard) < 0.15 * len(AGENT)
