"""Echo, faults of the line, and faults that an enrolment and a call share."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import soxr

from streamsv.audio.g711 import A_LAW, MU_LAW
from streamsv.engine.engine import Engine
from streamsv.engine.offline import OfflineCall, listen
from streamsv.training.faults import distortion, interference, spectral
from streamsv.training.signals import at_level
from streamsv.verify.enrolment import EnrolledVoice, add_to, enrol, voiceprint_of
from streamsv.verify.policy import Policy
from streamsv.verify.watchlist import Watchlist
from tests.support.platforms import encoded
from tests.support.speech import VOICES, as_pcm, decisions, keyed, speech, verdicts, with_loss

ECHO = as_pcm(speech("john", "enrol"), -48)
"""The agent's voice, as it comes back on the caller's side."""
BROKEN = {
    "A-law": lambda x: MU_LAW[list(encoded(x, A_LAW))],
    "clipping": lambda x: as_pcm(x, 6),
    "packet loss": lambda x: with_loss(x, 0.55),
    "stated too high": lambda x: soxr.resample(x, 16_000, 8000),
    "stated too low": lambda x: soxr.resample(x, 4000, 8000),
}


def applied(fault):
    """The fault is drawn alike each time."""
    return lambda x: as_pcm(fault(at_level(x.astype(np.float32)), np.random.default_rng(1)))


SHARED = {
    "hum": applied(interference.hum),
    "hall": applied(distortion.hall),
    "vocoder": applied(spectral.lpc_vocoder),
    "loss": lambda x: with_loss(x, 0.25),
    "keypad": lambda x: as_pcm(x) + keyed(len(x)),
    "offset": lambda x: as_pcm(x) + np.int16(6000),
    "inverted": lambda x: as_pcm(x * (-1.0) ** np.arange(len(x))),
    "ring-modulated": lambda x: as_pcm(x * np.sin(2 * np.pi * 170 * np.arange(len(x)) / 8000)),
    "wrong rate": BROKEN["stated too high"],
}


def hear(engine, *pieces):
    return listen(engine, [piece.tobytes() for piece in pieces])


def amid_echo(samples):
    """The caller's speech, with echo before, within and after it."""
    first, second = np.array_split(as_pcm(samples, -20), 2)
    return ECHO[:80_000], first, ECHO[80_000:120_000], second, ECHO[:40_000]


def test_echo_enters_no_voiceprint_though_it_comes_first(model, engine):
    plain, echoed = hear(engine, speech("linda", "enrol")), hear(engine, *amid_echo(speech("linda", "enrol")))
    assert echoed.speech_seconds == pytest.approx(plain.speech_seconds, abs=1.5)
    assert np.prod(model.embed(np.stack([plain.pooled, echoed.pooled])), 0).sum() > 0.97


def test_a_caller_who_says_nothing_over_echo_is_not_accepted(model, engine, scorer):
    voiceprint = voiceprint_of(model, [hear(engine, *amid_echo(speech("linda", "enrol")))])
    assert decisions(engine, scorer, voiceprint, ECHO) == ["inconclusive"]
    assert decisions(engine, scorer, voiceprint, *amid_echo(speech("linda"))) == ["accept"]


def test_an_agent_is_not_accepted_as_themselves_on_the_echo_before_a_caller_speaks(engine, scorer, voiceprints):
    assert "accept" not in decisions(engine, scorer, voiceprints["john"], ECHO[:48_000], as_pcm(speech("linda"), -20))


def test_a_quiet_caller_is_accepted(engine, scorer, voiceprints):
    assert decisions(engine, scorer, voiceprints["linda"], as_pcm(speech("linda"), -46)) == ["accept"]


def test_faint_speech_counts_for_nothing_against_a_voiceprint_that_may_hold_echo(engine, scorer, voiceprints):
    old, heard = replace(voiceprints["john"], may_hold_echo=True), [hear(engine, ECHO)]
    assert decisions(engine, scorer, old, ECHO) == ["inconclusive"]
    assert add_to(EnrolledVoice(scorer, old), "john", enrol(scorer, "john", heard), heard).voiceprint is None


@pytest.mark.parametrize("cause", BROKEN)
@pytest.mark.parametrize("caller", ["linda", "john"])
def test_a_broken_line_is_poor_audio_with_its_cause_whoever_calls(engine, scorer, voiceprints, cause, caller):
    (verdict,) = verdicts(engine, scorer, voiceprints["linda"], BROKEN[cause](speech(caller, "enrol")))
    assert (verdict.decision, verdict.reason) == ("inconclusive", "poor_audio")
    assert cause in verdict.detail


def test_a_lossy_line_lets_the_customer_in_and_gives_a_stranger_no_free_tries(engine, scorer, voiceprints):
    assert decisions(engine, scorer, voiceprints["linda"], with_loss(speech("linda"), 0.2)) == ["accept"]
    (verdict,) = verdicts(engine, scorer, voiceprints["linda"], with_loss(speech("john"), 0.2))
    assert (verdict.decision, verdict.reason) == ("inconclusive", "uncertain")
    assert "packet loss" in verdict.detail


@pytest.mark.parametrize("fault", SHARED)
def test_a_shared_fault_lets_no_stranger_in_and_has_no_customer_rejected(model, engine, scorer, fault):
    """The voiceprints are made with no checks, as an earlier release may have stored them."""
    spoil = SHARED[fault]
    enrolled = {voice: voiceprint_of(model, [hear(engine, spoil(speech(voice, "enrol")))]) for voice in VOICES}
    enrolled = {voice: voiceprint for voice, voiceprint in enrolled.items() if voiceprint}
    calls = {voice: spoil(speech(voice)) for voice in enrolled}
    assert enrolled
    for claimed, caller in permutations(enrolled, 2):
        assert "accept" not in decisions(engine, scorer, enrolled[claimed], calls[caller])
    for voice in enrolled:
        assert "reject" not in decisions(engine, scorer, enrolled[voice], calls[voice])


@pytest.mark.parametrize("spoil", [lambda x: np.concatenate(amid_echo(x)), SHARED["hum"], SHARED["vocoder"]])
def test_a_watchlist_entry_does_not_flag_others_on_its_line(model, engine, scorer, spoil):
    pooled = hear(engine, spoil(speech("linda", "enrol"))).pooled[None]
    watchlist = Watchlist(scorer.backend, ["linda"], model.embed(pooled), model.line_vectors(pooled), 0.01)
    screening = Engine(model, Policy(), [watchlist])
    call = OfflineCall(screening)
    call.finish([spoil(speech("cori")).tobytes()])
    assert call.watchlist_match is None
