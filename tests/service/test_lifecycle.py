"""Starting, stopping, and losing the broker or the worker."""

from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.support.peers import Dialler, Subscriber
from tests.support.servers import eventually
from tests.support.speech import speech


def claimed_line(service, bus, speaker="linda"):
    line = Dialler(service.port)
    bus.request(line.id, "claim", {"speaker": speaker})
    bus.request(line.id, "claim", b"?")
    assert bus.first(line.id, "decision")["reason"] == "bad_request"  # so the claim before it has arrived
    return line


def test_sigterm_ends_every_call_with_an_event(serve, bus):
    service = serve()
    lines = [claimed_line(service, bus).say(speech("linda")[:4000]) for _ in range(3)]
    assert service.stop() == 0
    for line in lines:
        assert bus.decisions(line.id) == ["error", "error"]
        assert bus.events(line.id, "decision")[1]["reason"] == "interrupted"
        assert bus.first(line.id, "end")["reason"] == "shutdown"
    eventually(lambda: [status["status"] for status in bus.statuses()] == ["online", "offline"])


def test_events_outlive_the_broker_and_the_worker_but_an_overtaken_accept_does_not(serve, bus, mosquitto):
    service = serve()
    assert service.http("GET", "/readyz") == (200, {"ready": True, "problems": []})
    honest, taken_over = claimed_line(service, bus), claimed_line(service, bus)
    mosquitto.stop()
    eventually(lambda: service.http("GET", "/readyz") == (503, {"ready": False, "problems": ["no broker"]}))
    assert service.http("GET", "/healthz")[0] == 200
    honest.say(speech("linda")).hang_up()
    taken_over.say(np.concatenate([speech("linda"), speech("john")])).hang_up()
    assert service.stop() == 0

    mosquitto.start()
    serve()
    assert bus.decisions(honest.id) == ["error", "accept"]
    assert bus.decisions(taken_over.id) == ["error", "revoked"]


def test_a_call_goes_on_through_a_restart_of_the_broker(serve, bus, mosquitto):
    line = claimed_line(serve(), bus)
    mosquitto.stop()
    line.say(speech("linda"))
    mosquitto.start()
    eventually(lambda: len(bus.events(line.id, "decision")) == 2)
    line.hang_up()
    assert bus.decisions(line.id) == ["error", "accept"]


def test_a_killed_worker_leaves_a_will_and_ends_its_calls_when_it_returns(serve, bus):
    service = serve()
    line = claimed_line(service, bus).say(speech("linda"))
    eventually(lambda: len(bus.events(line.id, "decision")) == 2)
    service.process.kill()
    eventually(lambda: bus.statuses()[-1]["status"] == "offline")
    serve()
    assert (bus.first(line.id, "end")["reason"], bus.first(line.id, "end")["decision"]) == ("worker_lost", "accept")


def test_a_voiceprint_from_an_earlier_model_is_judged_by_the_stores_copy_of_it(serve, bus, model, tmp_path):
    model.bundle.replacing(encoder=replace(model.encoder, top=-model.encoder.top)).save(tmp_path / "later")
    service = serve("--model", tmp_path / "later")
    for voice, decision in (("linda", "accept"), ("john", "reject")):
        (line := claimed_line(service, bus)).say(speech(voice)).hang_up()
        assert bus.decisions(line.id) == ["error", decision]
        assert bus.events(line.id, "decision")[1]["model"] == model.id


def test_the_shipped_acl_lets_a_desk_claim_but_neither_enrol_nor_forge(serve, mosquitto):
    mosquitto.stop()
    with mosquitto.settings.open("a") as settings:
        settings.write(f"acl_file {Path(__file__).parents[2] / 'deploy/mosquitto.acl'}\n")
    mosquitto.start()
    service = serve("--mqtt", mosquitto.url.replace("//", "//streamsv@"))
    with closing(Subscriber(mosquitto.port, "desk")) as desk:
        line = claimed_line(service, desk)
        desk.request(line.id, "enroll", {"speaker": "mallory"})
        desk.request(line.id, "decision", {"id": "1", "decision": "forged"})
        line.say(speech("linda")).hang_up()
        assert desk.decisions(line.id) == ["error", "accept"]


KILLED_AFTER_SAVING = """
import os, signal
from streamsv.store.speakers import Speakers
save = Speakers.save
Speakers.save = lambda *args, **more: save(*args, **more) or os.kill(os.getpid(), signal.SIGKILL)
"""


def test_an_enrolment_that_commits_just_before_a_crash_is_announced_on_restart(serve, bus, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(KILLED_AFTER_SAVING)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path))
        doomed = serve()
    bus.request((line := Dialler(doomed.port)).id, "enroll", {"speaker": "john"})
    eventually(lambda: doomed.http("GET", f"/v1/calls/{line.id}")[1].get("requests"))
    with suppress(ConnectionError):
        line.say(speech("john", "enrol")).hang_up()
    assert doomed.process.wait(60) == -9
    serve()
    assert bus.decisions(line.id) == ["enrolled"]
    assert bus.first(line.id, "decision")["seq"] < bus.first(line.id, "end")["seq"]
