import numpy as np
import pytest

from streamsv.engine.engine import Engine
from streamsv.engine.enrolling import Enrolling
from streamsv.engine.messages import Decided, Ended, EnrolmentHeard, OpinionWanted
from streamsv.engine.offline import play
from streamsv.verify.model import Model
from streamsv.verify.scorer import Policy, Scorer
from tests.support.large import always_in_doubt
from tests.support.speech import speech


@pytest.fixture(scope="module")
def doubting(model):
    return always_in_doubt(model)


@pytest.fixture(scope="module")
def linda(doubting):
    call = (engine := Engine(doubting, Policy())).open()
    call.enrol(Enrolling(None, "linda", Scorer(doubting, Policy(), {}), None))
    (heard,) = [e for e in play(engine, call, [speech("linda", "enrol").tobytes()]) if isinstance(e, EnrolmentHeard)]
    return heard.enrolment.voiceprint


def run(model, voiceprint, samples, answer=lambda wanted: wanted.work(), delay=0):
    """The verdicts, and how many questions were asked. Each is answered `delay` ticks later."""
    engine, scorer, due, events = Engine(model, Policy()), Scorer(model, Policy(), {}), {}, []
    call, pieces = engine.open(), np.array_split(samples, 40)
    call.claim([None], scorer, scorer.claimed({"linda": voiceprint}))
    for tick in range(200):
        call.feed(pieces[tick].tobytes()) if tick < len(pieces) else call.hang_up()
        for _, event in engine.tick():
            events.append(event)
            if isinstance(event, OpinionWanted):
                due[tick + delay] = event
        if wanted := due.get(tick):
            wanted.reply(answer(wanted))
    assert events[-1] == Ended()
    return [event.verdict for event in events if isinstance(event, Decided)], len(due)


def test_enrolment_keeps_the_large_networks_embedding_of_20_s(doubting, linda):
    assert np.linalg.norm(linda.embeddings[doubting.large_id]) == pytest.approx(20, abs=0.5)


@pytest.mark.parametrize("seconds", [4, 15])
def test_a_doubtful_call_is_settled_by_one_question_however_long_the_answer_takes(doubting, linda, seconds):
    (verdict,), n_questions = run(doubting, linda, speech("linda")[: seconds * 8000])
    assert (verdict.decision, n_questions) == ("accept", 1)
    assert run(doubting, linda, speech("linda")[: seconds * 8000], delay=60) == ([verdict], 1)


def test_with_no_answer_doubt_stays_doubt(doubting, linda):
    (verdict,), n_questions = run(doubting, linda, speech("linda"), answer=lambda _: None)
    assert (verdict.decision, n_questions) == ("inconclusive", 2)


def test_an_impostor_is_not_accepted(doubting, linda):
    assert [verdict.decision for verdict in run(doubting, linda, speech("john"))[0]] == ["reject"]


def test_a_clear_call_asks_nothing(model, doubting, linda):
    sure = Model(doubting.bundle.replacing(calibration=model.calibration))
    (verdict,), n_questions = run(sure, linda, speech("linda", "enrol"))
    assert (verdict.decision, n_questions) == ("accept", 0)


def test_a_voiceprint_from_before_the_second_opinion_is_judged_as_it_was(model, doubting, voiceprints):
    assert run(doubting, voiceprints["linda"], speech("linda")) == run(model, voiceprints["linda"], speech("linda"))
