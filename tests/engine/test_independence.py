"""A call's events depend on its own bytes and requests, and on nothing else."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamsv.audio.stream import Format
from streamsv.engine.engine import Engine
from streamsv.engine.messages import Cancel, Decided, Ended, HandsetDecided, HangUp, StartClaim
from streamsv.verify.policy import Policy
from tests.support.speech import VOICES, speech

PCM = np.concatenate([speech("linda"), speech("linda")[:80_000], speech("john")[:100_000]])
AUDIO = {Format(): PCM.tobytes(), Format("s16be", 16_000): PCM.repeat(2).astype(">i2").tobytes()}


@pytest.fixture(scope="module")
def claimed_call(scorer, voiceprints):
    def open_call(engine):
        call = engine.open()
        call.send(StartClaim(0, scorer, scorer.prepare(voiceprints), progress=True))
        return call

    return open_call


@pytest.fixture(scope="module")
def alone(model, claimed_call):
    @cache
    def events(format):
        call = claimed_call(engine := Engine(model, Policy()))
        call.feed(AUDIO[format], format)
        call.send(HangUp())
        found = engine.run(call)
        assert {"accept", "revoked"} <= {event.verdict.decision for event in found if isinstance(event, Decided)}
        assert any(isinstance(event, HandsetDecided) for event in found)
        return found

    return events


@settings(max_examples=15)
@given(st.sampled_from(list(AUDIO)), st.sampled_from([40, 700, 9000, 200_000]), st.integers(0, 4), st.integers(0, 999))
def test_neither_chunks_nor_ticks_nor_other_calls_change_an_event(
    model, claimed_call, alone, format, largest, n_others, seed
):
    rng, engine, events, at = np.random.default_rng(seed), Engine(model, Policy()), [], 0
    calls = [claimed_call(engine) for _ in range(n_others + 1)]
    ours = calls.pop(rng.integers(len(calls)))
    while at < len(AUDIO[format]):
        size = int(rng.integers(largest))
        ours.feed(AUDIO[format][at : at + size], format)
        at += size
        if rng.random() < largest / 5000:
            for n, other in enumerate(calls):
                other.feed(speech(VOICES[n % 3])[rng.integers(80_000) :][: rng.integers(5000)].tobytes())
            events += dict(engine.tick()).get(ours, [])
    ours.send(HangUp())
    assert events + dict(engine.tick()).get(ours, []) == alone(format)


@pytest.mark.parametrize("size", [320, 333])
def test_gathering_audio_holds_no_event_back(model, claimed_call, size):
    def timeline(format_of):
        call, audio = claimed_call(engine := Engine(model, Policy())), AUDIO[Format()][:200_000]
        fed = (call.feed(audio[at : at + size], format_of()) for at in range(0, len(audio), size))
        return [dict(engine.tick()).get(call, []) for _ in fed]

    same = Format()
    assert timeline(lambda: same) == timeline(Format)  # audio in a new Format object is passed on at once


def test_a_fault_ends_its_own_call_and_no_other(engine, claimed_call, alone):
    broken, sound = claimed_call(engine), claimed_call(engine)
    broken.stats.pooled = np.zeros(1)
    broken.feed(AUDIO[Format()])
    sound.feed(AUDIO[Format()])
    sound.send(HangUp())
    events = dict(engine.tick())
    assert events[sound] == alone(Format())
    assert not any(isinstance(event, Decided) for event in events[broken])
    assert isinstance(events[broken][-1].fault, ValueError)


def test_a_cancelled_request_has_no_more_events(engine, claimed_call):
    call = claimed_call(engine)
    engine.run(call)
    call.send(Cancel(0))
    call.feed(AUDIO[Format()])
    call.send(HangUp())
    assert [type(event) for event in engine.run(call)] == [HandsetDecided, Ended]
