import numpy as np
import pytest
import soxr

from streamsv.audio.g711 import A_LAW, MU_LAW
from streamsv.engine.offline import listen
from streamsv.verify.enrolment import EnrolledVoice, add_to, enrol
from tests.support.platforms import encoded
from tests.support.speech import VOICES, as_pcm, speech, with_loss


def in_turns(first, second):
    """Each speaks four times, for 3 s."""
    return np.stack([first[:96_000].reshape(4, -1), second[:96_000].reshape(4, -1)], 1).ravel()


@pytest.fixture
def hear(engine):
    return lambda *recordings: [listen(engine, [samples.tobytes()]) for samples in recordings]


@pytest.mark.parametrize("voice", VOICES)
def test_one_voice_on_two_telephones_enrols(scorer, hear, voice):
    heard = hear(speech(voice, "enrol"), speech(voice))
    enrolment = enrol(scorer, voice, heard)
    assert enrolment.verdict.decision == "enrolled"
    assert enrolment.voiceprint.speech_seconds == pytest.approx(sum(e.speech_seconds for e in heard))


@pytest.mark.parametrize(
    ("samples", "decision", "cause"),
    [
        (np.zeros(0, np.int16), "not_enough_speech", "too little speech"),
        (speech("john")[:24_000], "not_enough_speech", "too little speech"),
        (as_pcm(speech("john"), 6), "error", "clipping"),
        (soxr.resample(soxr.resample(speech("john"), 8000, 4500), 4500, 8000), "error", "nothing near 3 kHz"),
        (MU_LAW[list(encoded(speech("cori", "enrol"), A_LAW))], "error", "A-law"),
        (A_LAW[list(encoded(speech("cori", "enrol")))], "error", "A-law"),
        (np.frombuffer(encoded(speech("john")[:96_000]), np.int16), "not_enough_speech", "too little speech"),
        (speech("john").byteswap(), "not_enough_speech", "too little speech"),
        (np.concatenate([speech("john")[:96_000], speech("linda")[:96_000]]), "error", "two voices"),
        (in_turns(speech("john"), speech("linda")), "error", "two voices"),
        (soxr.resample(speech("john", "enrol"), 16_000, 8000), "error", "rate seems to be stated too high"),
        (with_loss(speech("john", "enrol"), 0.55), "error", "packet loss"),
    ],
)
def test_a_refusal_says_why(scorer, hear, samples, decision, cause):
    enrolment = enrol(scorer, "john", hear(samples))
    assert (enrolment.voiceprint, enrolment.verdict.decision) == (None, decision)
    assert cause in enrolment.verdict.detail


@pytest.mark.parametrize("decibels", [-45, -12])
def test_quiet_or_loud_speech_is_not_taken_for_distorted(scorer, hear, decibels):
    assert enrol(scorer, "cori", hear(as_pcm(speech("cori", "enrol"), decibels))).verdict.decision == "enrolled"


def test_only_the_speakers_own_speech_is_added(scorer, hear, voiceprints):
    known, own, other = EnrolledVoice(scorer, voiceprints["linda"]), hear(speech("linda")), hear(speech("john"))
    added = add_to(known, "linda", enrol(scorer, "linda", own), own).voiceprint
    assert added.speech_seconds == pytest.approx(known.voiceprint.speech_seconds + own[0].speech_seconds)
    refused = add_to(known, "linda", enrol(scorer, "linda", other), other)
    assert (refused.voiceprint, refused.verdict.decision) == (None, "reject")


def test_a_stranger_cannot_slip_in_behind_the_speakers_own_recording(scorer, hear, voiceprints):
    heard = hear(speech("linda"), speech("john")[:20_000])
    assert (
        add_to(EnrolledVoice(scorer, voiceprints["linda"]), "linda", enrol(scorer, "linda", heard), heard).voiceprint
        is None
    )
