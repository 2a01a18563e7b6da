import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamsv.engine.messages import Decided, EnrolmentMade, Prompted, StartClaim, StartEnrolment
from streamsv.engine.offline import OfflineCall, listen
from streamsv.engine.tasks.enrolment import MAX_PROMPTS
from streamsv.verify.digits.text import PROMPT_DIGITS
from streamsv.verify.enrolment import EnrolledVoice, enrol
from streamsv.verify.policy import Policy
from streamsv.verify.scorer import Scorer
from tests.support.speech import as_pcm, digits, speech, verdicts

TEXT = "47190263"
TIME = np.arange(2400) / 8000
KEYPAD = as_pcm(np.sin(2 * np.pi * 770 * TIME) + np.sin(2 * np.pi * 1336 * TIME))
COUGH = as_pcm(np.random.default_rng(0).standard_normal(len(TIME)) * np.exp(-15 * TIME))


def pause(seconds):
    return np.zeros(int(8000 * seconds), np.int16)


@pytest.fixture
def outcome(engine, scorer, voiceprints):
    def of(*pieces, claimed="linda", text=TEXT):
        return [(v.decision, v.reason) for v in verdicts(engine, scorer, voiceprints[claimed], *pieces, text=text)]

    return of


@pytest.fixture
def challenged(engine, scorer, voiceprints):
    def start(*earlier):
        call = OfflineCall(engine)
        for piece in earlier:
            call.feed(piece.tobytes())
        call.queue(StartClaim(0, scorer, scorer.prepare({"linda": voiceprints["linda"]}), text=TEXT, prompt=True))
        return call

    return start


def decided(events):
    return [event.verdict.decision for event in events if isinstance(event, Decided)]


@pytest.mark.parametrize(
    "pieces",
    [
        [digits("linda", TEXT)],
        [pause(4), digits("linda", TEXT)],
        [digits("linda", TEXT[:7]), pause(1), digits("linda", TEXT[7:])],
    ],
    ids=["one by one", "after a wait", "hesitating"],
)
def test_the_right_voice_and_digits_pass(outcome, pieces):
    assert outcome(*pieces) == [("accept", "voice_match")]


def test_a_fluent_string_with_oh_for_zero_passes(model, engine, voiceprints):
    lenient = Scorer(model, Policy(0.05), {})  # it lasts only two seconds
    assert verdicts(engine, lenient, voiceprints["linda"], speech("linda", "fluent"), text=TEXT)[0].decision == "accept"


def test_most_prompts_are_passed_and_none_is_misheard(outcome):
    texts = [
        "".join(map(str, row)) for row in np.random.default_rng(0).integers(1, 10, (60, PROMPT_DIGITS)).cumsum(1) % 10
    ]
    reasons = [outcome(digits("linda", text), text=text)[0][1] for text in texts]
    assert set(reasons) <= {"voice_match", "uncertain"}
    assert reasons.count("voice_match") >= 0.75 * len(texts)


@pytest.mark.parametrize(
    "said", ["58201374", "47190253", "4719263", "4719026", "471890263", "471902638", "0123456789" * 2]
)
def test_the_right_voice_with_other_digits_fails(outcome, said):
    assert outcome(digits("linda", said)) == [("reject", "wrong_digits")]


def test_a_recording_of_the_customer_talking_fails(outcome):
    assert outcome(speech("linda")) == [("reject", "wrong_digits")]


def test_another_voice_with_the_right_digits_fails_for_its_voice(outcome):
    assert outcome(digits("john", TEXT)) == [("reject", "voice_mismatch")]


@pytest.mark.parametrize("noise", [KEYPAD, COUGH], ids=["keypad", "cough"])
def test_a_noise_in_the_middle_ends_in_a_decision_and_is_no_digit(outcome, noise):
    ((_, reason),) = outcome(digits("linda", TEXT[:4]), noise, digits("linda", TEXT[4:]))
    assert reason in ("voice_match", "uncertain", "wrong_digits")
    assert outcome(digits("linda", TEXT[:4]), noise, digits("linda", TEXT[5:])) == [("reject", "wrong_digits")]


def test_a_customer_with_no_digits_is_told_apart(outcome):
    assert outcome(digits("john", TEXT), claimed="john") == [("not_enrolled", "no_digits")]


@pytest.mark.parametrize(
    ("pieces", "decision"),
    [
        ([digits("linda", TEXT)], "accept"),
        ([digits("linda", "4719"), pause(3)], "reject"),
        ([pause(23)], "not_enough_speech"),
    ],
)
def test_it_ends_by_itself_while_the_call_goes_on(engine, challenged, pieces, decision):
    call = challenged()
    events = call.feed(np.concatenate(pieces).tobytes())
    assert (events[0], decided(events)) == (Prompted(0, TEXT), [decision])


@pytest.mark.parametrize("wait", [3.5, 5, 9])
def test_the_digits_are_waited_for_after_a_word_and_a_long_pause(engine, challenged, wait):
    call, word = challenged(), speech("linda")[4000:9000]
    assert decided(call.feed(np.concatenate([word, pause(wait)]).tobytes())) == []
    assert decided(call.feed(digits("linda", TEXT).tobytes())) == ["accept"]


def test_a_word_and_then_nothing_is_no_wrong_digits(engine, challenged):
    said = np.concatenate([speech("linda")[4000:9000], pause(25)])
    assert decided(challenged().feed(said.tobytes())) == ["not_enough_speech"]


def test_only_speech_after_the_prompt_counts(engine, challenged):
    assert decided(challenged(digits("linda", TEXT)).finish([pause(2).tobytes()])) == ["not_enough_speech"]
    assert decided(challenged(speech("linda")).finish([digits("john", TEXT).tobytes()])) == ["reject"]


def test_the_watch_follows_a_passed_challenge(outcome):
    assert [decision for decision, _ in outcome(digits("linda", TEXT), speech("john"))] == ["accept", "revoked"]
    assert [decision for decision, _ in outcome(digits("linda", TEXT), speech("linda"))] == ["accept"]


@settings(max_examples=8)
@given(st.integers(101, 30_000))
def test_chunking_changes_nothing(engine, challenged, size):
    audio = np.concatenate([digits("linda", TEXT), speech("john")]).tobytes()
    pieces = [audio[at : at + size] for at in range(0, len(audio), size)]
    assert challenged().finish(pieces) == challenged().finish([audio])


def prompted_enrolment(engine, scorer, stored, read):
    """`read` gives the speech for a prompt. Returns the event that ends the enrolment, and the prompts."""
    call, prompts = OfflineCall(engine), []
    call.queue(StartEnrolment(0, "linda", scorer, stored, prompt_seed=1))
    events = call.feed(b"")
    while not isinstance(last := events[-1], EnrolmentMade | Decided):
        prompts += [event.digits for event in events if isinstance(event, Prompted)]
        events = call.feed(read(prompts[-1]).tobytes())
    return last, prompts


def test_digits_can_be_enrolled_over_several_calls(model, engine, scorer, voiceprints):
    call, audio = OfflineCall(engine), [digits("linda", "01234567", "enrol").tobytes(), speech("linda").tobytes()]
    call.queue(StartEnrolment(0, "linda", scorer, None, text="01234567"))
    (first,) = [e for e in call.finish(audio) if isinstance(e, EnrolmentMade)]
    known = EnrolledVoice(Scorer(model, Policy(0.03), voiceprints), first.enrolment.voiceprint)
    second, prompts = prompted_enrolment(engine, scorer, known, lambda text: digits("linda", text, "enrol"))
    assert sorted(prompts[0][:2]) == ["8", "9"]
    assert model.digits.missing(second.enrolment.voiceprint.digits) == ""


def test_different_digits_are_not_taken_for_different_voices(engine, scorer):
    for row in np.random.default_rng(0).integers(1, 10, (60, 2, PROMPT_DIGITS)).cumsum(2) % 10:
        texts = ["".join(map(str, prompt)) for prompt in row]
        heard = [
            listen(engine, [np.concatenate([digits("linda", t, "enrol") for t in texts]).tobytes()], "".join(texts))
        ]
        assert enrol(scorer, "linda", heard).verdict.decision == "enrolled"


def test_misread_prompts_enrol_nothing_and_do_not_go_on_for_ever(engine, scorer):
    ending, prompts = prompted_enrolment(engine, scorer, None, lambda _: np.r_[digits("linda", "98989898"), pause(3)])
    assert (ending.verdict.decision, ending.verdict.reason, len(prompts)) == ("error", "wrong_digits", MAX_PROMPTS)
