from dataclasses import replace

import numpy as np
import pytest

from streamsv.engine.engine import Engine
from streamsv.engine.messages import Decided, EnrolmentMade, HandsetDecided, StartClaim, StartEnrolment
from streamsv.engine.offline import OfflineCall, listen
from streamsv.handset.compensation import Approach
from streamsv.verify.enrolment import voiceprint_of
from streamsv.verify.policy import Policy
from streamsv.verify.scorer import Scorer
from tests.support.speech import HANDSETS, VOICES, as_pcm, decisions, speech, through, verdicts

TIME = np.arange(20 * 8000) / 8000
RNG = np.random.default_rng(0)


def tone(*hertz):
    return sum(np.sin(2 * np.pi * np.cumsum(np.broadcast_to(f, TIME.shape)) / 8000) for f in hertz)


def held(values, seconds):
    """A random one of the values, changing every so often."""
    return RNG.choice(values, len(TIME))[(TIME / seconds).astype(int)]


NOTES = held(220 * 2 ** (np.array([0, 2, 4, 7, 9, 12]) / 12), 0.3)
NOT_SPEECH = {
    "nothing": np.zeros(0),
    "one sample": np.ones(1),
    "silence": 0 * TIME,
    "hiss": RNG.standard_normal(len(TIME)),
    "hum": tone(*range(50, 500, 50)),
    "ringing": tone(440, 480) * (TIME % 3 < 2),
    "keypad": tone(held([697, 770, 852], 0.2), held([1209, 1336, 1477], 0.2)) * (TIME % 0.2 < 0.12),
    "fax": tone(held([1650, 1850], 1 / 300)),
    "music": tone(NOTES, 1.5 * NOTES, 2 * NOTES, 3 * NOTES) * np.exp(-4 * (TIME % 0.3)),
}


def outcomes(events):
    return [event.verdict.decision for event in events if isinstance(event, Decided)]


@pytest.mark.parametrize("claimed", VOICES)
@pytest.mark.parametrize("caller", VOICES)
def test_a_caller_is_accepted_as_themselves_and_as_nobody_else(engine, scorer, voiceprints, caller, claimed):
    (decision,) = decisions(engine, scorer, voiceprints[claimed], speech(caller))
    assert decision in (["accept"] if caller == claimed else ["reject", "inconclusive"])


@pytest.mark.parametrize("approach", list(Approach)[:5])
def test_each_of_the_papers_systems_prefers_the_true_speaker(model, approach):
    engine, scorer = Engine(model, Policy(approach=approach)), Scorer(model, Policy(approach=approach), {})
    prints = {voice: voiceprint_of(model, [listen(engine, [speech(voice, "enrol").tobytes()])]) for voice in VOICES}
    for index, voice in enumerate(VOICES):
        heard = listen(engine, [speech(voice).tobytes()])
        assert scorer.scores(scorer.prepare(prints), heard).gmm.argmax() == index


@pytest.mark.parametrize("voice", VOICES)
def test_the_handset_is_reported_once_by_3_s_with_no_claim(engine, voice):
    (handset,) = [e for e in OfflineCall(engine).finish([speech(voice).tobytes()]) if isinstance(e, HandsetDecided)]
    assert handset.speech_seconds <= 3
    assert (handset.handset == "unknown") == (handset.compensation == "cms")


def test_frames_from_before_the_handset_decision_count_too(engine):
    heard = listen(engine, [speech("john").tobytes()])
    assert heard.gmm_stats[:, :, 0].sum(1) == pytest.approx([3 * heard.steps - 4] * 2, rel=1e-3)


def test_same_handset_compares_with_the_enrolment(engine, scorer, voiceprints):
    same = speech("john", "enrol")[80_000:]
    assert verdicts(engine, scorer, voiceprints["john"], same)[0].same_handset is True
    assert verdicts(engine, scorer, voiceprints["john"], through(same, HANDSETS["nasal"]))[0].same_handset is False


@pytest.mark.parametrize("sound", NOT_SPEECH)
def test_only_speech_counts(engine, scorer, voiceprints, sound):
    samples = as_pcm(NOT_SPEECH[sound], -20) if len(NOT_SPEECH[sound]) else np.zeros(0, np.int16)
    (verdict,) = verdicts(engine, scorer, voiceprints["linda"], samples)
    assert (verdict.decision, verdict.score) == ("not_enough_speech", None)
    with_sound, without = (listen(engine, [x.tobytes(), speech("linda").tobytes()]) for x in (samples, samples[:0]))
    assert with_sound.speech_seconds == pytest.approx(without.speech_seconds, abs=1.2)


def test_a_word_or_two_is_not_enough(engine, scorer, voiceprints):
    assert decisions(engine, scorer, voiceprints["linda"], speech("linda")[:10_000]) == ["not_enough_speech"]


def test_scores_that_are_not_numbers_fail_closed(engine, scorer, voiceprints):
    broken = replace(voiceprints["linda"], pooled=voiceprints["linda"].pooled * np.nan)
    (verdict,) = verdicts(engine, scorer, broken, speech("linda"))
    assert (verdict.decision, verdict.score) == ("inconclusive", None)


@pytest.mark.parametrize("seconds", [8, 15, 50])
def test_another_voice_is_revoked_within_10_s_of_its_speech(engine, scorer, voiceprints, seconds):
    own = np.resize(speech("linda"), seconds * 8000)
    accept, revoked = verdicts(engine, scorer, voiceprints["linda"], own, speech("john"))
    assert (accept.decision, revoked.decision, revoked.reason) == ("accept", "revoked", "voice_changed")
    assert 0 < revoked.speech_seconds - listen(engine, [own.tobytes()]).speech_seconds <= 10


def test_a_pause_music_or_another_handset_revokes_nothing(engine, scorer, voiceprints):
    pieces = speech("linda"), np.zeros(80_000, np.int16), as_pcm(NOT_SPEECH["music"])
    moved = through(speech("linda", "enrol"), HANDSETS["bright"])
    assert decisions(engine, scorer, voiceprints["linda"], *pieces, moved) == ["accept"]


def test_a_late_claim_is_answered_at_once(engine, scorer, voiceprints):
    call = OfflineCall(engine)
    call.feed(speech("linda").tobytes())
    call.queue(StartClaim(0, scorer, scorer.prepare({"linda": voiceprints["linda"]})))
    assert outcomes(call.feed(b"")) == ["accept"]


@pytest.mark.parametrize("seconds", [3, 6, 12])
def test_a_late_claim_must_match_the_latest_speech(engine, scorer, voiceprints, seconds):
    call = OfflineCall(engine)
    call.feed(speech("linda").tobytes() + speech("john")[: seconds * 8000].tobytes())
    call.queue(StartClaim(0, scorer, scorer.prepare({"linda": voiceprints["linda"]})))
    assert outcomes(call.finish([speech("john", "enrol").tobytes()])) in (["reject"], ["inconclusive"])


@pytest.mark.parametrize("seconds", [3, 3.5, 4, 4.5])
def test_a_claim_soon_after_a_handover_fails_though_blocks_are_being_skipped(engine, scorer, voiceprints, seconds):
    call, stranger = OfflineCall(engine), speech("john", "enrol")
    call.feed(np.resize(speech("linda"), 40 * 8000).tobytes() + stranger[: int(seconds * 8000)].tobytes())
    call.queue(StartClaim(0, scorer, scorer.prepare({"linda": voiceprints["linda"]})))
    assert outcomes(call.finish([speech("john").tobytes()])) in (["reject"], ["inconclusive"])


@pytest.mark.parametrize("seconds", [0, 1, 2])
def test_a_customer_claimed_as_the_telephone_is_handed_to_them_is_accepted(engine, scorer, voiceprints, seconds):
    call, own = OfflineCall(engine), speech("linda")
    call.feed(speech("john").tobytes() + own[: seconds * 8000].tobytes())
    call.queue(StartClaim(0, scorer, scorer.prepare({"linda": voiceprints["linda"]})))
    assert outcomes(call.finish([own[seconds * 8000 :].tobytes()])) == ["accept"]


def test_a_takeover_just_before_the_hang_up_is_revoked(engine, scorer, voiceprints):
    pieces = speech("linda")[:80_000], speech("john")[:32_000]
    assert decisions(engine, scorer, voiceprints["linda"], *pieces) == ["accept", "revoked"]


def test_what_lies_between_the_two_promises_is_inconclusive(model, voiceprints):
    found = []
    for rate in 0.2, 0.0001:
        policy = Policy(false_reject_rate=rate)
        scorer = Scorer(model, policy, {})
        (verdict,) = verdicts(Engine(model, policy), scorer, voiceprints["linda"], speech("cori"))
        assert (verdict.score < scorer.thresholds.reject) == (verdict.decision == "reject")
        found.append(verdict.decision)
    assert found == ["reject", "inconclusive"]


def test_a_live_enrolment_is_the_voiceprint_of_its_recording(model, engine, scorer):
    call, audio = OfflineCall(engine), [speech("john").tobytes()]
    call.queue(StartEnrolment(0, "john", scorer, None))
    (heard,) = [event for event in call.finish(audio) if isinstance(event, EnrolmentMade)]
    assert heard.enrolment.voiceprint.encode() == voiceprint_of(model, [listen(engine, audio)]).encode()
