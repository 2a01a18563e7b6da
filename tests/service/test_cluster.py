"""Several workers, with PostgreSQL or on one machine; draining; and losing the store."""

import os
import re
import signal
import subprocess
import sys
import uuid

import pytest

from streamsv.store.keys import Key
from tests.support.peers import Dialler, enrol, open_store
from tests.support.servers import eventually
from tests.support.speech import speech


@pytest.fixture
def on_postgres(postgres, monkeypatch):
    """It must come before `serve`."""
    monkeypatch.setenv("STREAMSV_DATABASE", postgres.new_database())
    monkeypatch.setenv("STREAMSV_KEY", Key().line.decode())
    return postgres


def claimed(service, speaker="linda", call=None):
    """Once the store has answered for it."""
    line = Dialler(service.port, call)
    eventually(lambda: service.http("GET", f"/v1/calls/{line.id}")[0] == 200)
    service.http("POST", f"/v1/calls/{line.id}/claim", {"speaker": speaker})
    eventually(lambda: any(map(service.http("GET", f"/v1/calls/{line.id}")[1].get, ["threshold", "decision"])))
    return line


def test_a_claim_gets_one_decision_from_the_worker_with_the_call_and_dies_with_it(on_postgres, serve, bus, tmp_path):
    first, second, call = serve(), serve("--data", tmp_path / "elsewhere"), uuid.uuid4()
    line = Dialler(second.port, call).say(speech("linda"))
    assert first.http("POST", f"/v1/calls/{call}/claim", {"speaker": "linda"})[0] == 202
    eventually(lambda: first.http("GET", f"/v1/calls/{call}")[1].get("decision") == "accept")
    assert [view["call"] for view in first.http("GET", "/v1/calls")[1]["calls"]] == [line.id]
    line.hang_up()
    assert bus.decisions(call) == ["accept"]
    assert first.http("GET", "/v1/calls")[1] == {"total": 0, "calls": [], "complete": True}  # after the end, on the bus
    Dialler(first.port, call).say(speech("linda")).hang_up()
    eventually(lambda: len(bus.events(call, "end")) == 2)
    assert bus.decisions(call) == ["accept"]


def test_an_erasure_reaches_calls_in_progress_on_every_worker(on_postgres, serve, bus, tmp_path):
    first, second = serve(), serve("--data", tmp_path / "elsewhere")
    accepted, silent, racing = claimed(second).say(speech("linda")), claimed(second), claimed(second)
    bus.first(accepted.id, "decision")
    assert first.http("DELETE", "/v1/speakers/linda")[0] == 204
    racing.say(speech("linda")).hang_up()
    eventually(lambda: len(bus.events(accepted.id, "decision")) == 2)
    assert [(e["decision"], e["reason"]) for e in bus.events(accepted.id, "decision")][1] == ("revoked", "erased")
    assert [bus.first(silent.id, "decision")["decision"]] == bus.decisions(racing.id) == ["not_enrolled"]


@pytest.mark.parametrize("fault", ["down", "frozen"])
def test_without_the_store_nothing_is_accepted_and_it_needs_no_restart(on_postgres, serve, bus, fault):
    service = serve()
    before = claimed(service)
    on_postgres.stop() if fault == "down" else on_postgres.signal_all(signal.SIGSTOP)
    try:
        bus.request((during := Dialler(service.port)).id, "claim", {"speaker": "linda"})
        for line in (before, during):
            line.say(speech("linda"))
        reasons = [bus.first(line.id, "decision")["reason"] for line in (before, during)]
        eventually(lambda: service.http("GET", "/readyz")[1]["problems"] == ["no store"])
        before.say(speech("john")).hang_up()
    finally:
        on_postgres.start() if fault == "down" else on_postgres.signal_all(signal.SIGCONT)
    assert (reasons, bus.decisions(before.id)) == (["store_unavailable"] * 2, ["error"])
    eventually(lambda: service.http("GET", "/readyz")[0] == 200)
    assert bus.first(claimed(service).say(speech("linda")).id, "decision")["decision"] == "accept"


@pytest.mark.parametrize("workers", [1, 2])
def test_a_worker_with_the_wrong_key_refuses_to_start(tmp_path, model, voiceprints, monkeypatch, workers):
    enrol(tmp_path / "data", model, voiceprints, "linda")
    monkeypatch.setenv("STREAMSV_KEY", Key().line.decode())
    command = [sys.executable, "-m", "streamsv", "serve", "--source=audiosocket=127.0.0.1:0", f"--workers={workers}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr[:17]) == (2, "error: wrong key:")


def test_a_draining_worker_finishes_its_calls_and_takes_no_more(serve, bus):
    service = serve(drain_seconds=600)
    line = claimed(service)
    service.process.terminate()
    eventually(lambda: service.http("GET", "/readyz")[1]["problems"] == ["shutdown"])
    assert bus.first(Dialler(service.port).id, "end")["reason"] == "shutdown"
    line.say(speech("linda")).hang_up()
    assert (service.process.wait(60), bus.decisions(line.id)) == (0, ["accept"])


def test_workers_share_the_ports_and_one_that_is_killed_comes_back(serve, bus):
    service = serve("--workers", 2, max_open_claims=30)
    service.logged("connected to the broker", 2)
    lines = [Dialler(service.port) for _ in range(30)]
    eventually(lambda: service.http("GET", "/v1/calls")[1]["total"] == 30)
    for line in lines:
        service.http("POST", f"/v1/calls/{line.id}/claim", {"speaker": "linda"})
        line.say(speech("linda")[:56_000])
    assert len({bus.first(line.id, "decision")["worker"] for line in lines}) == 2
    assert 'streamsv_decisions_total{decision="accept"} 30.0' in service.http("GET", "/metrics")[1]
    os.kill(int(re.search(r"process (\d+)", service.log.read_text())[1]), signal.SIGKILL)
    service.logged("connected to the broker", 3)
    assert service.stop() == 0
    assert {bus.first(line.id, "end")["reason"] for line in lines} == {"worker_lost", "shutdown"}
    assert all(bus.decisions(line.id) == ["accept"] for line in lines)


def test_unused_voiceprints_are_purged_when_a_time_is_set(serve, tmp_path):
    serve(retention_days=1e-9).logged("purged 2 voiceprints")
    with open_store(tmp_path / "data") as store:
        assert list(store.speakers.all()) == []
