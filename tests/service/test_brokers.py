"""Brokers that refuse, drop or lack something: a real Mosquitto, and the embedded one."""

import json
import shutil
import signal
import socket
import uuid
from contextlib import closing
from pathlib import Path

import paho.mqtt.client as mqtt
import pytest

from tests.support.peers import Dialler, Subscriber, enrol
from tests.support.servers import LOOPBACK, Relay, Service, eventually, free_port
from tests.support.speech import speech

ALL = "user streamsv\ntopic readwrite streamsv/#\n"


def reconfigured(mosquitto, line):
    mosquitto.stop()
    with mosquitto.settings.open("a") as settings:
        settings.write(f"{line}\n")
    mosquitto.start()


def claimed_call(service, speaker="linda", claim_id=None):
    line = Dialler(service.port)
    eventually(lambda: service.http("GET", f"/v1/calls/{line.id}")[0] == 200)
    service.http("POST", f"/v1/calls/{line.id}/claim", {"speaker": speaker, "claim_id": claim_id})
    line.say(speech("linda")).hang_up()
    return line.id


def problems(service):
    return " ".join(service.http("GET", "/readyz")[1]["problems"])


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ("user streamsv\ntopic readwrite other/#\n", "refuses this worker's status"),
        (f"{ALL}topic deny streamsv/v1/calls/+/decision\n", "refuses `decision` events: Not authorized"),
    ],
)
def test_events_that_an_acl_denies_stay_until_it_is_mended(serve, mosquitto, tmp_path, rules, cause):
    (acl := tmp_path / "acl").write_text(f"topic readwrite #\n{rules}")
    reconfigured(mosquitto, f"acl_file {acl}")
    with closing(Subscriber(mosquitto.port)) as bus:
        service = serve("--mqtt", mosquitto.url.replace("//", "//streamsv@"))
        call = claimed_call(service)
        eventually(lambda: cause in problems(service))
        service.logged(cause)
        eventually(lambda: "streamsv_broker_up 0.0" in service.http("GET", "/metrics")[1])
        assert service.http("GET", "/readyz/calls")[0] == 200
        assert not bus.events(call, "end")
        acl.write_text(f"topic readwrite #\n{ALL}")
        mosquitto.process.send_signal(signal.SIGHUP)
        assert bus.decisions(call) == ["accept"]
        eventually(lambda: service.http("GET", "/readyz")[0] == 200)


def test_an_acl_that_keeps_claims_from_the_worker_is_named(serve, mosquitto, tmp_path):
    rules = "user streamsv\ntopic write streamsv/#\ntopic read streamsv/v1/workers/#\n"
    (tmp_path / "acl").write_text(rules)
    reconfigured(mosquitto, f"acl_file {tmp_path / 'acl'}")
    assert "no claim comes in" in problems(serve("--mqtt", mosquitto.url.replace("//", "//streamsv@")))


def test_a_claim_published_while_the_worker_reconnects_is_answered(serve, bus, mosquitto):
    with closing(Relay(mosquitto.port)) as relay:
        service = serve("--mqtt", f"mqtt://{LOOPBACK}:{relay.port}")
        line = Dialler(service.port).say(speech("linda"))
        relay.cut()
        eventually(lambda: bus.statuses()[-1]["status"] == "offline")
        bus.request(line.id, "claim", {"speaker": "linda"})
        relay.mend()
        assert bus.first(line.id, "decision")["decision"] == "accept"
        assert bus.statuses()[-1]["status"] == "online"


@pytest.mark.parametrize("limit", ["max_packet_size 600", "message_size_limit 550"])
def test_an_event_that_is_too_large_is_set_aside(serve, bus, mosquitto, limit):
    reconfigured(mosquitto, limit)
    service = serve()
    large, after = claimed_call(service, claim_id="€" * 250), claimed_call(service)
    assert (bus.decisions(after), bus.events(large, "decision")) == (["accept"], [])
    service.logged("is set aside")
    assert "streamsv_set_aside_events_total 2.0" in service.http("GET", "/metrics")[1]  # Its `end` is as large.
    assert service.log.read_text().count("connected to the broker") < 10
    eventually(lambda: "offline" in (told := [status["status"] for status in bus.statuses()]) and told[-1] == "online")


def test_a_broker_that_retains_nothing_serves_a_cluster(serve, bus, mosquitto):
    reconfigured(mosquitto, "retain_available false")
    first, second = serve(), serve()
    line = Dialler(first.port).say(speech("linda"))
    bus.request(line.id, "claim", {"speaker": "linda"})
    eventually(lambda: second.http("GET", f"/v1/calls/{line.id}")[1].get("verified") == "linda")


def test_a_refused_password_is_named(serve, mosquitto):
    service = serve()
    reconfigured(mosquitto, "allow_anonymous false")
    eventually(lambda: "Not authorized" in problems(service))


def test_a_request_that_is_retained_while_the_worker_listens_is_ignored(serve, bus):
    line = Dialler(serve().port)
    bus.request(line.id, "enroll", {"speaker": "mallory"}, retain=True)
    bus.request(line.id, "claim", {"speaker": "john", "chalenge": True})
    assert "unknown field `chalenge`" in bus.first(line.id, "decision")["detail"]
    line.say(speech("john", "enrol")).hang_up()
    assert bus.decisions(line.id) == ["error"]


def test_workers_from_one_copied_folder_both_answer(serve, bus, tmp_path):
    first = serve()
    second = serve("--data", shutil.copytree(tmp_path / "data", tmp_path / "copy"))
    lines = [Dialler(service.port) for service in (first, second)]
    for line in lines:
        bus.request(line.id, "claim", {"speaker": "nobody"})
    assert len({bus.first(line.id, "decision")["worker"] for line in lines}) == 2
    assert [service.log.read_text().count("connected to the broker") for service in (first, second)] == [1, 1]


@pytest.fixture
def embedded(tmp_path, model, voiceprints):
    enrol(tmp_path / "data", model, voiceprints, "linda")
    service = Service(tmp_path, broker_port=(port := free_port()))
    yield service, port, (tmp_path / "data/broker.password").read_text().strip()
    assert service.stop() == 0


def test_on_the_embedded_broker_one_can_claim_and_listen_and_only_the_password_does_more(embedded):
    service, port, password = embedded
    with closing(Subscriber(port)) as anyone, closing(Subscriber(port, "streamsv", password)) as trusted:
        forger = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        line = Dialler(service.port)
        forger.will_set(f"streamsv/v1/calls/{line.id}/decision", b'{"id": "1", "decision": "forged"}')
        forger.connect(LOOPBACK, port)
        eventually(lambda: forger.loop() == 0 and forger.is_connected())
        forger.socket().shutdown(socket.SHUT_RDWR)

        anyone.request(line.id, "decision", {"id": "2", "decision": "forged"})
        anyone.request(line.id, "enroll", {"speaker": "mallory"})
        trusted.request(line.id, "enroll", {"speaker": "retained"}, retain=True)
        anyone.request(line.id, "claim", {"speaker": "linda"})
        line.say(speech("linda"))
        anyone.first(line.id, "decision")
        trusted.request(line.id, "enroll", {"speaker": "ann"})
        eventually(lambda: len(service.http("GET", f"/v1/calls/{line.id}")[1]["requests"]) == 2)
        line.hang_up()
        assert anyone.decisions(line.id) == ["accept", "enrolled"]
        assert [request["speaker"] for request in anyone.first(line.id, "end")["requests"]] == ["linda", "ann"]
    assert password not in service.log.read_text()


def test_the_embedded_broker_sends_only_what_was_subscribed_to_and_serves_another_worker(embedded, tmp_path):
    _, port, password = embedded
    with closing(Subscriber(port, topic="other/#")) as other:
        second = Service(tmp_path, "--mqtt", f"mqtt://streamsv:{password}@{LOOPBACK}:{port}")
        anonymous = Service(tmp_path, "--mqtt", f"mqtt://{LOOPBACK}:{port}")
        try:
            assert (problems(second), "nothing comes back" in problems(anonymous)) == ("", True)
            assert second.http("POST", f"/v1/calls/{uuid.uuid4()}/claim", {"speaker": "linda"})[0] == 202
        finally:
            second.stop(), anonymous.stop()
        assert other.heard == []


def test_a_refused_subscription_is_named(serve, mosquitto, tmp_path):
    rights = [{"acltype": kind, "topic": "#", "allow": True} for kind in ("publishClientSend", "publishClientReceive")]
    rights.append({"acltype": "subscribePattern", "topic": "streamsv/v1/workers/#", "allow": True})
    security = {
        "anonymousGroup": "all",
        "groups": [{"groupname": "all", "roles": [{"rolename": "some"}]}],
        "roles": [{"rolename": "some", "acls": rights}],
    }
    (tmp_path / "security.json").write_text(json.dumps(security))
    if not (plugin := next(Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"), None)):
        pytest.skip("needs Mosquitto's dynamic security plugin")
    reconfigured(mosquitto, f"plugin {plugin}\nplugin_opt_config_file {tmp_path / 'security.json'}")
    assert "refuses the subscription to streamsv/v1/calls/+/claim" in problems(serve())
