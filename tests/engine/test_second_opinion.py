from dataclasses import replace

import numpy as np
import pytest

from streamsv.engine.engine import Engine
from streamsv.engine.messages import (
    Decided,
    EmbeddingReady,
    EmbeddingWanted,
    Ended,
    EnrolmentMade,
    HangUp,
    StartClaim,
    StartEnrolment,
)
from streamsv.engine.offline import OfflineCall
from streamsv.verify.model import Model
from streamsv.verify.policy import Policy
from streamsv.verify.scorer import Scorer
from tests.support.large import always_in_doubt
from tests.support.speech import speech


@pytest.fixture(scope="module")
def doubting(model):
    return always_in_doubt(model)


@pytest.fixture(scope="module")
def linda(doubting):
    call = OfflineCall(Engine(doubting, Policy()))
    call.queue(StartEnrolment(0, "linda", Scorer(doubting, Policy(), {}), None))
    (heard,) = [e for e in call.finish([speech("linda", "enrol").tobytes()]) if isinstance(e, EnrolmentMade)]
    return heard.enrolment.voiceprint


def run(model, voiceprint, samples, answer=lambda wanted: wanted.model.large_network.embed(wanted.samples), delay=0):
    """The verdicts, and how many questions were asked. Each is answered `delay` ticks later."""
    engine, scorer, due, events = Engine(model, Policy()), Scorer(model, Policy(), {}), {}, []
    call, pieces = engine.open(), np.array_split(samples, 40)
    call.send(StartClaim(0, scorer, scorer.prepare({"linda": voiceprint})))
    for tick in range(200):
        call.feed(pieces[tick].tobytes()) if tick < len(pieces) else call.send(HangUp())
        for event in engine.run(call):
            events.append(event)
            if isinstance(event, EmbeddingWanted):
                due[tick + delay] = event
        if wanted := due.get(tick):
            call.send(EmbeddingReady(answer(wanted)))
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


def test_the_large_networks_score_decides_by_its_weight(doubting, linda):
    def decided(weight, sign):
        fusion = replace(doubting.opinion.fusion, weights=np.array([1, weight, 0, 0, 0]))
        model = Model(doubting.bundle.replacing(opinion=replace(doubting.opinion, fusion=fusion)))
        (verdict,), _ = run(model, linda, speech("linda")[:32_000], lambda _: sign * linda.embeddings[model.large_id])
        return verdict

    own, agreed, twice, opposed = (decided(*case) for case in ((0, 1), (1, 1), (2, 1), (2, -1)))
    assert twice.score - agreed.score == pytest.approx(agreed.score - own.score, abs=0.01)
    assert agreed.score > own.score + 3
    assert (twice.decision, opposed.decision) == ("accept", "reject")
