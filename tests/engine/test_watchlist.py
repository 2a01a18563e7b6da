from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from streamsv.engine.engine import Engine
from streamsv.engine.enrolling import Enrolling
from streamsv.engine.messages import Decided, EnrolmentHeard, Recognised
from streamsv.engine.offline import OfflineCall, listen
from streamsv.verify.model import Model
from streamsv.verify.score_norm import unit
from streamsv.verify.scorer import Policy, Scorer
from streamsv.verify.watchlist import Watchlist, coarse, nearest
from tests.support.speech import speech


def watching(model, voice):
    """Among a thousand others."""
    pooled = listen(Engine(model, Policy()), [speech(voice, "enrol").tobytes()]).pooled
    voices = np.vstack([model.cohort[:999], model.embed(pooled[None])])
    lines = model.line_vectors(pooled[None]).repeat(1000, 0)
    return [Watchlist(Scorer(model, Policy(), {}), [*map(str, range(999)), voice], voices, lines, 0.01 / 10)]


def outcomes(events):
    return [
        e.hit.entry
        if isinstance(e, Recognised)
        else (e.verdict if isinstance(e, Decided) else e.enrolment.verdict).reason
        for e in events
        if isinstance(e, Recognised | Decided | EnrolmentHeard)
    ]


def test_the_coarse_search_finds_what_the_plain_one_does(model):
    callers = unit(model.cohort[:50] + np.random.default_rng(0).normal(0, 0.05, (50, 128)))
    assert [nearest(coarse(model.cohort), coarse(x)) for x in callers] == (callers @ model.cohort.T).argmax(1).tolist()


@pytest.mark.parametrize(
    ("voices", "found"), [(["cori"], ["cori"]), (["linda"], []), (["linda"] * 2 + ["cori"] * 2, ["cori"])]
)
def test_a_call_is_screened_though_nobody_is_claimed_and_to_its_end(model, voices, found):
    engine = Engine(model, Policy(), watching(model, "cori"))
    assert outcomes(OfflineCall(engine, engine.open()).finish(speech(voice).tobytes() for voice in voices)) == found


def test_a_hit_revokes_an_accept_and_refuses_every_later_request(engine, model, scorer, voiceprints):
    playback, claimed = OfflineCall(engine, call := engine.open()), scorer.claimed({"cori": voiceprints["cori"]})
    call.claim([None], scorer, claimed)
    assert outcomes(playback.feed(speech("cori")[:48_000].tobytes())) == ["voice_match"]
    engine.watchlists = watching(model, "cori")
    events = playback.feed(speech("cori")[48_000:].tobytes())
    call.claim([None], scorer, claimed)
    call.enrol(Enrolling(None, "new", scorer, None))
    events += playback.finish([speech("cori").tobytes()])
    assert outcomes(events) == ["cori", "watchlist", "watchlist", "watchlist"]
    assert [e.verdict.decision for e in events if isinstance(e, Decided)] == ["revoked", "reject"]


def test_an_entry_from_an_earlier_network_is_still_heard(model):
    later = Model(model.bundle.replacing(encoder=replace(model.encoder, top=-model.encoder.top)))
    engine = Engine(later, Policy(), watching(model, "cori"))
    assert outcomes(OfflineCall(engine, engine.open()).finish([speech("cori").tobytes()])) == ["cori"]


@pytest.mark.parametrize("size", [1, 100, 10_000])
def test_no_normal_ratio_raises_more_false_alarms_than_promised_whatever_the_lists_size(scorer, size):
    means = np.linspace(0.1, 60, 600)  # a true ratio with mean -m for strangers has variance 2m
    worst = stats.norm.sf(scorer.stranger_threshold(0.01 / size), -means, np.sqrt(2 * means)).max()
    assert 0.0001 < size * worst < 0.01
