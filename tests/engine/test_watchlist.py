from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from streamsv.engine.engine import Engine
from streamsv.engine.messages import Decided, EnrolmentMade, StartClaim, StartEnrolment, WatchlistHit
from streamsv.engine.offline import OfflineCall, listen
from streamsv.verify.enrolment import EnrolledVoice
from streamsv.verify.model import Model
from streamsv.verify.policy import Policy
from streamsv.verify.score_norm import unit
from streamsv.verify.scorer import Scorer
from streamsv.verify.watchlist import Watchlist, nearest, quantised
from tests.support.speech import VOICES, speech


def watching(model, voice):
    """Among a thousand others."""
    pooled = listen(Engine(model, Policy()), [speech(voice, "enrol").tobytes()]).pooled
    voices = np.vstack([model.cohort[:999], model.embed(pooled[None])])
    lines = model.line_vectors(pooled[None]).repeat(1000, 0)
    return [Watchlist(Scorer(model, Policy(), {}).backend, [*map(str, range(999)), voice], voices, lines, 0.01 / 10)]


def outcomes(events):
    told = [event for event in events if isinstance(event, WatchlistHit | Decided | EnrolmentMade)]
    return [event.match.entry if isinstance(event, WatchlistHit) else event.verdict.reason for event in told]


def test_the_coarse_search_finds_what_the_plain_one_does(model):
    callers = unit(model.cohort[:50] + np.random.default_rng(0).normal(0, 0.05, (50, 128)))
    assert [nearest(quantised(model.cohort), quantised(x)) for x in callers] == (callers @ model.cohort.T).argmax(
        1
    ).tolist()


@pytest.mark.parametrize(
    ("voices", "found"), [(["cori"], ["cori"]), (["linda"], []), (["linda"] * 2 + ["cori"] * 2, ["cori"])]
)
def test_a_call_is_screened_though_nobody_is_claimed_and_to_its_end(model, voices, found):
    engine = Engine(model, Policy(), watching(model, "cori"))
    assert outcomes(OfflineCall(engine).finish(speech(voice).tobytes() for voice in voices)) == found


def test_a_hit_revokes_an_accept_and_refuses_every_later_request(engine, model, scorer, voiceprints):
    call, claimed = OfflineCall(engine), scorer.prepare({"cori": voiceprints["cori"]})
    call.queue(StartClaim(0, scorer, claimed))
    assert outcomes(call.feed(speech("cori")[:48_000].tobytes())) == ["voice_match"]
    engine.use_watchlists(watching(model, "cori"))
    events = call.feed(speech("cori")[48_000:].tobytes())
    call.queue(StartClaim(0, scorer, claimed))
    call.queue(StartEnrolment(0, "new", scorer, None))
    events += call.finish([speech("cori").tobytes()])
    assert outcomes(events) == ["cori", "watchlist", "watchlist", "watchlist"]
    assert [e.verdict.decision for e in events if isinstance(e, Decided)] == ["revoked", "reject", "reject"]


@pytest.mark.parametrize("voice", VOICES)
def test_a_listed_voice_is_never_accepted_as_itself_even_for_a_moment(model, scorer, voiceprints, voice):
    """The list's threshold lies far above the claim's, so the call's own speech would reach it only later."""
    enrolled = model.utterance(listen(Engine(model, Policy()), [speech(voice, "enrol").tobytes()]).pooled)
    watchlist = Watchlist(scorer.backend, [voice], enrolled.embedding[None], enrolled.line[None], 1e-4)
    call = OfflineCall.claiming(EnrolledVoice(scorer, voiceprints[voice]), voice, None, [watchlist])
    assert outcomes(call.finish([speech(voice).tobytes()])) == [voice, "watchlist"]


def test_an_entry_from_an_earlier_network_is_still_heard(model):
    later = Model(model.bundle.replacing(encoder=replace(model.encoder, top=-model.encoder.top)))
    engine = Engine(later, Policy(), watching(model, "cori"))
    assert outcomes(OfflineCall(engine).finish([speech("cori").tobytes()])) == ["cori"]


@pytest.mark.parametrize("size", [1, 100, 10_000])
def test_no_normal_ratio_raises_more_false_alarms_than_promised_whatever_the_lists_size(scorer, size):
    means = np.linspace(0.1, 60, 600)  # a true ratio with mean -m for strangers has variance 2m
    worst = stats.norm.sf(
        Watchlist(scorer.backend, [], np.zeros((0, 128)), np.zeros(0), 0.01 / size).threshold,
        -means,
        np.sqrt(2 * means),
    ).max()
    assert 0.0001 < size * worst < 0.01
