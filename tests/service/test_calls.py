"""`streamsv serve`, called over AudioSocket and heard through a real Mosquitto."""

import re
import socket
import struct
import uuid
from contextlib import suppress

import numpy as np
import pytest

from streamsv.verify.scorer import Scorer
from tests.support.large import always_in_doubt
from tests.support.peers import Dialler
from tests.support.platforms import frame
from tests.support.servers import eventually
from tests.support.speech import as_pcm, digits, speech, verdicts


def place(service, bus, samples, kind="claim", **request):
    """A whole call, with its request made first. Gives its id."""
    line = Dialler(service.port)
    ask(bus, line, kind, request)
    line.say(samples).hang_up()
    return line.id


def ask(bus, line, kind, request):
    """Returns once the service has the request: it answers a bad one, sent after, on another call."""
    bus.request(line.id, kind, request)
    marker = Dialler(line.socket.getpeername()[1])
    bus.request(marker.id, "claim", b"?")
    bus.first(marker.id, "decision")
    marker.hang_up()


def test_a_caller_enrols_and_is_accepted_and_an_impostor_is_not(serve, bus):
    service = serve()
    assert bus.decisions(place(service, bus, speech("john"), speaker="a/+#")) == ["not_enrolled"]
    assert bus.decisions(place(service, bus, speech("john", "enrol"), "enroll", speaker="a/+#")) == ["enrolled"]
    genuine = place(service, bus, speech("john"), speaker="a/+#", claim_id="c1", progress=True)
    impostor = place(service, bus, speech("linda"), speaker="a/+#")
    assert (bus.decisions(genuine), bus.decisions(impostor)) == (["accept"], ["reject"])
    for call in (genuine, impostor):
        handset, decision, end = (bus.first(call, kind) for kind in ("handset", "decision", "end"))
        assert [handset["seq"], decision["seq"], end["seq"]] == [1, 2, 3]
        assert {"handset", "jensen", "compensation", "speech_seconds"} <= set(handset)
        assert (decision["call"], decision["speaker"], decision["handset"]) == (call, "a/+#", handset["handset"])
        assert (end["reason"], end["decision"]) == ("hangup", decision["decision"])
    contract = "id seq call claim_id speaker decision reason score speech_seconds handset same_handset challenge model"
    assert {*contract.split(), "worker", "time"} <= set(bus.first(genuine, "decision"))
    assert bus.first(genuine, "decision")["claim_id"] == "c1"
    assert bus.events(genuine, "progress")
    assert not bus.events(impostor, "progress")
    assert bus.decisions(place(service, bus, speech("linda"), "enroll", speaker="a/+#")) == ["reject"]


def test_a_claim_before_the_audio_gets_the_engines_own_score(serve, bus, engine, model, voiceprints):
    service, call = serve(), uuid.uuid4()
    bus.request(str(call).upper(), "claim", {"speaker": "linda"})
    ask(bus, Dialler(service.port), "claim", {"speaker": "nobody"})
    Dialler(service.port, call).say(speech("linda")).hang_up()
    site = Scorer(model, engine.policy, {"claimed": voiceprints["linda"], "cori": voiceprints["cori"]})
    (expected,) = verdicts(engine, site, voiceprints["linda"], speech("linda"))
    assert bus.decisions(call) == ["accept"]
    assert abs(bus.first(call, "decision")["score"] - expected.score) < 0.001


def test_a_repeated_claim_changes_nothing_and_another_speakers_revokes(serve, bus):
    line = Dialler(serve().port).say(speech("linda"))
    ask(bus, line, "claim", {"speaker": "linda"})
    bus.first(line.id, "decision")
    ask(bus, line, "claim", {"speaker": "linda"})
    ask(bus, line, "claim", {"speaker": "nobody"})
    for n in range(4):
        ask(bus, line, "claim", {"speaker": f"guess{n}"})
    line.hang_up()
    assert bus.decisions(line.id) == ["accept", "revoked", *["not_enrolled"] * 4, "error"]
    assert bus.events(line.id, "decision")[-1]["reason"] == "too_many_requests"


def test_five_failures_throttle_even_the_true_speaker(serve, bus):
    service = serve()
    for _ in range(5):
        call = place(service, bus, speech("john")[:40_000], speaker="linda")
        assert bus.first(call, "decision")["reason"] in ("voice_mismatch", "uncertain")
    call = place(service, bus, speech("linda"), speaker="linda")
    assert bus.decisions(call) == ["inconclusive"]
    assert bus.first(call, "decision")["reason"] == "throttled"


def test_a_broken_line_throttles_nobody(serve, bus):
    service = serve()
    for _ in range(5):
        call = place(service, bus, as_pcm(speech("linda")[:48_000], 6), speaker="linda")
        assert bus.first(call, "decision")["reason"] == "poor_audio"
    assert bus.decisions(place(service, bus, speech("linda"), speaker="linda")) == ["accept"]


def test_a_challenge_is_passed_by_reading_its_prompt_and_failed_by_a_replay(serve, bus):
    service = serve()

    def challenge(replayed=None):
        line = Dialler(service.port)
        bus.request(line.id, "claim", {"speaker": "linda", "challenge": True})
        said = replayed or bus.first(line.id, "prompt")["digits"]
        bus.first(line.id, "prompt")
        line.say(digits("linda", said)).say(np.zeros(24_000))
        event = bus.first(line.id, "decision")
        line.hang_up()
        return said, (event["decision"], event["reason"], event["challenge"])

    tries = (challenge() for _ in range(5))  # the prompts are random, and a few leave the voice in doubt
    said, outcome = next(found for found in tries if found[1] != ("inconclusive", "uncertain", "failed"))
    assert outcome == ("accept", "voice_match", "passed")
    assert challenge(replayed=said)[1] == ("reject", "wrong_digits", "failed")


def test_enrolment_prompts_until_every_digit_is_covered(serve, bus):
    line, said = Dialler(serve().port), []
    bus.request(line.id, "enroll", {"speaker": "new", "challenge": True})
    while eventually(lambda: bus.events(line.id, "prompt")[len(said) :] or bus.events(line.id, "decision")):
        if bus.events(line.id, "decision"):
            break
        said.append(bus.events(line.id, "prompt")[-1]["digits"])
        line.say(digits("linda", said[-1], "enrol")).say(np.zeros(24_000))
    line.hang_up()
    assert bus.decisions(line.id) == ["enrolled"]
    assert set("".join(said)) == set("0123456789")


def test_a_callers_own_digits_are_checked_and_go_nowhere(serve, bus):
    service = serve()
    call = place(service, bus, digits("linda", "90218473"), speaker="linda", text="9021-8473")
    assert bus.decisions(call) == ["accept"]
    assert (bus.first(call, "decision")["challenge"], bus.events(call, "prompt")) == ("none", [])
    assert bus.decisions(place(service, bus, speech("linda"), speaker="linda", text="9021-8473x")) == ["error"]
    published = b"".join(payload for topic, payload in bus.heard if not topic.endswith("/claim"))
    assert not re.search(r"9021.?8473", service.log.read_text() + published.decode())


def test_a_retained_claim_is_ignored(serve, bus):
    bus.request(call := uuid.uuid4(), "claim", {"speaker": "linda"}, retain=True)
    Dialler(serve().port, call).say(speech("linda")).hang_up()
    assert bus.decisions(call) == []


def test_bad_peers_get_a_clear_end_and_another_call_goes_on(serve, bus):
    service = serve()
    good = Dialler(service.port).say(speech("linda")[:8000])
    ask(bus, good, "claim", {"speaker": "linda"})

    for garbage, cause in ((frame(0x77), "unknown frame"), (b"\x03\xff\xff", "65535"), (b"\x10\x01\x40ab", "5 bytes")):
        line = Dialler(service.port).say(speech("linda")[:8000])
        ask(bus, line, "claim", {"speaker": "linda"})
        line.socket.sendall(garbage)
        line.hang_up()
        assert bus.decisions(line.id) == ["error"]
        assert bus.first(line.id, "end")["reason"] == "protocol_error"
        assert cause in bus.first(line.id, "end")["detail"]

    Dialler(service.port, named=False).say(speech("john")[:160]).wait_to_be_dropped()
    service.logged("audio came before the UUID")
    Dialler(service.port, good.id).say(speech("john")[:8000]).wait_to_be_dropped()
    service.logged("is in use by another call")

    vanishing = Dialler(service.port)
    ask(bus, vanishing, "claim", {"speaker": "linda"})
    vanishing.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    vanishing.socket.close()
    assert bus.decisions(vanishing.id) == ["not_enough_speech"]

    ask(bus, good, "claim", b"linda")
    good.say(speech("linda")[8000:]).hang_up()
    assert bus.decisions(good.id) == ["error", "accept"]
    assert bus.first(good.id, "decision")["reason"] == "bad_request"


def test_a_silent_peer_times_out_and_one_call_too_many_is_told_so(serve, bus, monkeypatch):
    monkeypatch.setenv("STREAMSV_IDLE_SECONDS", "3")
    monkeypatch.setenv("STREAMSV_MAX_CALLS", "1")
    service = serve()
    silent = Dialler(service.port)
    assert silent.socket.recv(3) == b"\x10\x01\x40"  # the frame that keeps Asterisk's AudioSocket() from giving up
    extra = Dialler(service.port)
    for line, reason in ((extra, "overloaded"), (silent, "timeout")):
        line.wait_to_be_dropped()
        assert bus.first(line.id, "end")["reason"] == reason


def test_a_peer_off_the_allow_list_starts_no_call(serve):
    service = serve("--allow", "127.0.0.2")
    with suppress(ConnectionError):
        Dialler(service.port).say(speech("linda")[:1600]).wait_to_be_dropped()
    service.logged("not on the allow-list")
    assert "streamsv_calls_total{" not in service.http("GET", "/metrics")[1]


def test_wideband_audio_is_resampled_and_g711_posing_as_pcm_is_noticed(serve, bus):
    service = serve()
    line = Dialler(service.port)
    ask(bus, line, "claim", {"speaker": "linda"})
    line.say(np.repeat(speech("linda"), 2), kind=0x12).hang_up()
    assert bus.decisions(line.id) == ["accept"]
    Dialler(service.port).socket.sendall(frame(0x10, bytes(160)) * 60)
    service.logged("c(slin)")


def test_a_second_opinion_settles_a_live_call(serve, bus, model, tmp_path):
    always_in_doubt(model).bundle.save(tmp_path / "doubting")
    service = serve("--model", tmp_path / "doubting")
    assert bus.decisions(place(service, bus, speech("john", "enrol"), "enroll", speaker="john")) == ["enrolled"]
    call = place(service, bus, speech("john"), speaker="john")
    assert bus.decisions(call) == ["accept"]
    assert bus.first(call, "decision")["speech_seconds"] == pytest.approx(4.3, abs=0.1)
