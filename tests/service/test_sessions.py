"""Calls on a worker in this process, where the store, the engine and the time can be made to fail."""

import asyncio
import json
import threading
import time
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import wraps

import numpy as np
import pytest
from sqlalchemy import event, text

from streamsv.audio.stream import Format
from streamsv.bus.messages import ClaimRequest, EnrollRequest
from streamsv.service import async_store, session
from streamsv.service.publisher import EventPublisher
from streamsv.service.worker import worker
from streamsv.settings import Settings
from streamsv.store.database import StoreError
from streamsv.store.outcomes import Outcomes
from streamsv.store.speakers import Speakers
from tests.support.peers import enrol, open_store, save
from tests.support.speech import digits, speech

PCM = Format()


def in_event_loop(test):
    @wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 120))

    return run


async def until(find):
    while not (found := find()):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    return found


class Caller:
    def __init__(self, running, call_id):
        self.events, self.was_cut_off = [], []
        self.line = running.calls.open(call_id, "test", lambda: self.was_cut_off.append(True), self._note)

    def _note(self, kind, payload):
        self.events.append({"kind": kind, **json.loads(payload)})

    def of(self, kind):
        return [event for event in self.events if event["kind"] == kind]

    def ask(self, request):
        self.line.request(request, "test")
        return self

    def say(self, *pieces):
        for piece in pieces:
            self.line.feed(piece.tobytes(), PCM)
        return self

    async def decisions(self, count):
        await until(lambda: len(self.of("decision")) >= count)
        return [(event["decision"], event["reason"]) for event in self.of("decision")]

    async def hang_up(self, reason="hangup"):
        self.line.close(reason)
        await self.line.ended
        return await self.decisions(0)


@pytest.fixture
def start(tmp_path, model, voiceprints):
    """Starts a worker with no broker, on a store that holds Linda and Cori."""
    enrol(tmp_path / "data", model, voiceprints, "linda", "cori")

    @asynccontextmanager
    async def started(**settings):
        away = "mqtt://127.0.0.1:1"
        async with worker(Settings(data=tmp_path / "data", source=(), mqtt=away, **settings)) as running:
            yield running

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streamsv.service.mqtt.MqttConnection.run", lambda *_: asyncio.sleep(0))
        yield started


def waiting_events(running, kind):
    return [json.loads(m.payload) for m in running.outbox.oldest(999) if m.topic.endswith(kind)]


def trail(running, call):
    return [record.outcome for record in reversed(running.site.store.audit.latest(99, call=call))]


@in_event_loop
async def test_tries_in_progress_count_and_a_finished_one_makes_room(start):
    async with start() as running:
        callers = [Caller(running, f"call {n}").ask(ClaimRequest("linda")) for n in range(40)]
        for caller in callers[5:]:
            assert await caller.decisions(1) == [("inconclusive", "throttled")]
        assert await callers[0].hang_up() == [("not_enough_speech", None)]
        late = Caller(running, "late").ask(ClaimRequest("linda")).say(speech("linda"))
        assert await late.decisions(1) == [("accept", "voice_match")]


@in_event_loop
async def test_the_throttle_is_checked_when_an_accept_is_recorded(start):
    async with start(max_open_claims=40) as running:
        *strangers, last = [Caller(running, f"call {n}").ask(ClaimRequest("linda")) for n in range(6)]
        await until(lambda: last.line.view().threshold)
        for stranger in strangers:
            await stranger.say(speech("john")).hang_up()
        assert await last.say(speech("linda")).hang_up() == [("inconclusive", "throttled")]
        assert trail(running, "call 5") == ["inconclusive"]


@pytest.mark.parametrize("ending", ["timeout", "protocol_error"])
@in_event_loop
async def test_a_try_that_was_looked_at_counts_however_it_ends(start, ending):
    async with start(false_reject_rate=0.0001) as running:  # So that no try is rejected before it ends.
        for n in range(5):
            stranger = Caller(running, f"call {n}").ask(ClaimRequest("linda")).say(speech("cori")[:28_000])
            assert await stranger.hang_up(ending) == [("error", "interrupted")]
        customer = Caller(running, "customer").ask(ClaimRequest("linda")).say(speech("linda"))
        assert await customer.hang_up() == [("inconclusive", "throttled")]


@in_event_loop
async def test_silent_calls_and_many_claims_on_one_call_lock_nobody_out(start):
    async with start() as running:
        for n, said in enumerate([np.zeros(8000, np.int16)] * 2 + [speech("john")[:40_000]]):
            caller = Caller(running, f"call {n}")
            for claim_id in "1234567":
                caller.ask(ClaimRequest("linda", claim_id)).say(said)
            assert len(await caller.hang_up()) == 7
        customer = Caller(running, "customer").ask(ClaimRequest("linda")).say(speech("linda"))
        assert await customer.hang_up() == [("accept", "voice_match")]


@in_event_loop
async def test_each_further_claim_on_a_speaker_needs_a_higher_score(start):
    async with start() as running:
        caller, thresholds = Caller(running, "call"), []
        for claim_id in "123":
            caller.ask(ClaimRequest("linda", claim_id))
            thresholds.append(await until(lambda: (view := caller.line.view()).claim_id == claim_id and view.threshold))  # noqa: B023
        accept = running.site.scorers.scorer.thresholds.accept
        assert thresholds == pytest.approx([accept(1), accept(1 / 4), accept(1 / 16)], abs=0.001)


@in_event_loop
async def test_a_challenge_that_a_recording_fails_revokes_the_accept(start):
    async with start() as running:
        caller = Caller(running, "call").ask(ClaimRequest("linda", "first")).say(speech("linda"))
        await caller.decisions(1)
        caller.ask(ClaimRequest("linda", "second", challenge=True))
        await until(lambda: caller.of("prompt"))
        assert (caller.line.view().verified, caller.line.view().decision) == ("linda", None)
        found = await caller.say(speech("linda")).hang_up()
        assert found == [("accept", "voice_match"), ("reject", "wrong_digits"), ("revoked", "wrong_digits")]
        (end,) = caller.of("end")
        assert end["verified"] is None
        assert [(r["claim_id"], r["decision"]) for r in end["requests"]] == [("first", "revoked"), ("second", "reject")]


@in_event_loop
async def test_a_revocation_shows_while_another_request_is_open(start):
    async with start() as running:
        caller = Caller(running, "call").ask(ClaimRequest("linda")).say(speech("linda")[:48_000])
        await caller.decisions(1)
        await caller.ask(EnrollRequest("new")).say(speech("john")[:80_000]).decisions(2)
        view = caller.line.view()
        assert (view.verified, [request.decision for request in view.requests]) == (None, ["revoked", None])


@in_event_loop
async def test_a_claim_that_failed_is_answered_again_after_an_enrolment(start):
    async with start() as running:
        caller = Caller(running, "call").ask(ClaimRequest("john")).ask(EnrollRequest("john"))
        await caller.say(speech("john", "enrol"), speech("john")).decisions(2)
        found = await caller.ask(ClaimRequest("john")).hang_up()
        assert [decision for decision, _ in found] == ["not_enrolled", "enrolled", "accept"]
        assert caller.of("end")[0]["verified"] == "john"


@in_event_loop
async def test_a_prompt_runs_out_though_no_audio_comes(start, monkeypatch):
    monkeypatch.setattr(session, "seconds_allowed", lambda _: 0.05)
    async with start() as running:
        caller = Caller(running, "call").ask(ClaimRequest("linda", challenge=True))
        await caller.decisions(1)
        caller.say(digits("linda", caller.of("prompt")[0]["digits"]))
        assert await caller.hang_up() == [("not_enough_speech", None)]


@pytest.mark.parametrize("ending", ["new_stream", "hangup"])
@in_event_loop
async def test_an_enrolment_that_comes_as_one_call_ends_stores_neither_that_voice_nor_the_next(start, ending):
    async with start() as running:
        first = Caller(running, "one address").say(speech("cori", "enrol"))
        first.line.doubt()
        first.ask(EnrollRequest("new")).line.close(ending)
        second = Caller(running, "one address").say(speech("john", "enrol"))
        assert await first.hang_up() + await second.hang_up() == [("error", "interrupted")]
        assert running.site.store.speakers.find("new") is None


@in_event_loop
async def test_a_claim_just_before_a_new_stream_is_the_new_calls(start):
    async with start() as running:
        first = Caller(running, "one address").say(speech("john"))
        first.line.doubt()
        first.ask(ClaimRequest("linda")).line.close("new_stream")
        second = Caller(running, "one address").say(speech("linda"))
        assert (await first.hang_up(), await second.hang_up()) == ([], [("accept", "voice_match")])


@in_event_loop
async def test_an_erasure_stops_a_first_enrolment(start):
    async with start() as running:
        caller = Caller(running, "call").ask(EnrollRequest("john"))
        await until(lambda: caller.line.view().percent is not None)
        assert not running.site.store.speakers.delete("john", "ada")
        assert await caller.say(speech("john", "enrol")).hang_up() == [("error", "conflict")]
        assert running.site.store.speakers.find("john") is None
        again = Caller(running, "again").ask(EnrollRequest("john")).say(speech("john", "enrol"))
        assert await again.hang_up() == [("enrolled", None)]


@pytest.mark.parametrize("field", ["pooled", "gmm_stats", "signatures", "digits"])
@in_event_loop
async def test_a_voiceprint_of_the_wrong_shape_harms_only_claims_on_it(start, tmp_path, model, voiceprints, field):
    with open_store(tmp_path / "data") as store:
        save(
            store,
            "bad",
            replace(voiceprints["linda"], **{field: getattr(voiceprints["linda"], field)[..., :-1]}),
            model,
        )
    async with start() as running:
        bad, good = (Caller(running, name).ask(ClaimRequest(name)).say(speech("linda")) for name in ("bad", "linda"))
        assert await bad.hang_up() == [("error", "store_unavailable")]
        assert "damaged" in bad.of("decision")[0]["detail"]
        assert await good.hang_up() == [("accept", "voice_match")]


@pytest.mark.parametrize("place", ["engine", "publisher"])
@in_event_loop
async def test_an_exception_ends_its_own_call_and_no_other(start, monkeypatch, place):
    async with start() as running:
        broken, sound = (Caller(running, name).ask(ClaimRequest("linda")) for name in ("broken", "sound"))
        await until(lambda: broken.line.view().threshold)
        if place == "engine":
            broken.line.session.call.stats.pooled = np.zeros(1)
        else:
            handset = EventPublisher.handset
            monkeypatch.setattr(
                EventPublisher, "handset", lambda self, x: handset(self, x if self.call == "sound" else 0)
            )
        broken.say(speech("linda"))
        await until(lambda: broken.was_cut_off)
        assert (await broken.hang_up(), broken.of("end")[0]["reason"]) == ([("error", "interrupted")], "internal_error")
        assert await sound.say(speech("linda")).hang_up() == [("accept", "voice_match")]


@pytest.mark.parametrize(
    "damage", ["watchlist SET sealed = X'00' WHERE id", "data_keys SET wrapped = X'00' WHERE owner"]
)
@in_event_loop
async def test_a_damaged_watchlist_entry_is_reported_and_skipped(start, tmp_path, model, voiceprints, caplog, damage):
    with open_store(tmp_path / "data") as store:
        for name in "damaged", "john":
            store.watchlist.add(name, voiceprints["john"], model.bundle, "ada")
        with store.database.transaction(write=True) as connection:
            connection.execute(text(f"UPDATE {damage} LIKE '%damaged'"))
    async with start() as running:
        assert "entry 'damaged' is damaged" in caplog.text
        assert running.site.scorers.n_damaged_entries == 1
        listed = Caller(running, "listed").say(speech("john"))
        assert (await until(lambda: listed.of("watchlist")))[0]["entry"] == "john"
        customer = Caller(running, "customer").ask(ClaimRequest("linda")).say(speech("linda"))
        await customer.decisions(1)
        running.site.store.speakers.delete("linda", "ada")
        assert (await customer.decisions(2))[1] == ("revoked", "erased")


@in_event_loop
async def test_without_its_key_file_a_worker_is_not_ready_and_enrols_nobody(start, tmp_path):
    async with start() as running:
        (tmp_path / "data/streamsv.key").rename(tmp_path / "moved")
        assert "no key" in (await until(lambda: running.store_sync.problem))
        assert any("no key" in problem for problem in running.problems())
        caller = Caller(running, "call").ask(EnrollRequest("john")).say(speech("john", "enrol"))
        assert await caller.hang_up() == [("error", "store_unavailable")]
        (tmp_path / "moved").rename(tmp_path / "data/streamsv.key")
        await until(lambda: not running.store_sync.problem)
        assert running.site.store.speakers.find("john") is None


@in_event_loop
async def test_decisions_reach_the_audit_trail_after_an_outage_and_a_restart(start, monkeypatch):
    def away(*_):
        raise StoreError("away")

    with monkeypatch.context() as outage:
        async with start() as running:
            callers = [Caller(running, voice).ask(ClaimRequest("linda")) for voice in ("linda", "john")]
            await until(lambda: all(caller.line.view().threshold for caller in callers))
            outage.setattr(Outcomes, "record", away)
            found = [await caller.say(speech(caller.line.id)).hang_up() for caller in callers]
    assert found == [[("error", "store_unavailable")], [("reject", "voice_mismatch")]]
    async with start() as running:
        await until(lambda: not running.outbox.outcomes)
        assert (trail(running, "linda"), trail(running, "john")) == (["error"], ["reject"])
        assert len(running.site.store.speakers.find("linda").failures) == 1


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(async_store, "TIMEOUT_SECONDS", 1.5)


def slow_to_commit_once(running):
    """Make the next commit on the calls' thread take longer than it is waited for."""
    delays = [2]

    @event.listens_for(running.site.store.database._engine, "commit")
    def wait(connection):
        if threading.current_thread().name == "store" and connection.connection.total_changes and delays:
            time.sleep(delays.pop())


@in_event_loop
async def test_an_accept_that_commits_after_its_error_is_corrected_in_the_trail(start, impatient):
    async with start() as running:
        caller = Caller(running, "call").ask(ClaimRequest("linda"))
        await until(lambda: caller.line.view().threshold)
        slow_to_commit_once(running)
        assert await caller.say(speech("linda")).hang_up() == [("error", "store_unavailable")]
        await until(lambda: not running.outbox.outcomes)
        assert trail(running, "call") == ["error"]


@pytest.mark.parametrize("slow", ["before the commit", "in the commit"])
@in_event_loop
async def test_a_slow_enrolment_is_either_not_stored_or_announced(start, impatient, monkeypatch, slow):
    async with start() as running:
        caller = Caller(running, "call").ask(EnrollRequest("john"))
        await until(lambda: caller.line.view().percent is not None)
        if slow == "in the commit":
            slow_to_commit_once(running)
        else:
            real = Speakers.save
            monkeypatch.setattr(Speakers, "save", lambda *args, **more: time.sleep(2) or real(*args, **more))
        assert await caller.say(speech("john", "enrol")).hang_up() == [("error", "store_unavailable")]
        await until(lambda: not running.outbox.enrolments)
        is_stored = running.site.store.speakers.find("john") is not None
        assert is_stored == (slow == "in the commit")
        assert [event["decision"] for event in waiting_events(running, "decision")] == ["error"] + [
            "enrolled"
        ] * is_stored


@in_event_loop
async def test_an_erased_speakers_scores_leave_the_outbox(start):
    async with start() as running:
        for voice in "linda", "cori":
            await Caller(running, voice).ask(ClaimRequest(voice)).say(speech(voice)).hang_up()
        running.site.store.speakers.delete("linda", "ada")
        await until(lambda: waiting_events(running, "decision")[0]["score"] is None)
        assert waiting_events(running, "decision")[1]["score"] > 0
