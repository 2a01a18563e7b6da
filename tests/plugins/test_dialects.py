import base64
import json

import numpy as np
import pytest

import streamsv_asterisk_ws as asterisk
import streamsv_freeswitch as freeswitch
import streamsv_genesys as genesys
import streamsv_stream as stream
import streamsv_twilio as twilio
from streamsv.plugin import InputError
from streamsv.plugin.dialect import Handshake
from streamsv_genesys.signature import fault
from streamsv_twilio.protocol import TwilioOptions
from tests.plugins.fakes import PEER, NotingHost
from tests.support import platforms
from tests.support.platforms import audiohook

NOBODY = "00000000-0000-0000-0000-000000000000"


def starting(**start):
    return {"event": "start", "start": {"callSid": "CA1", **start}}


def opening(*channels, conversation="c", **more):
    media = [{"type": "audio", "format": "PCMU", "channels": list(names), "rate": 8000} for names in channels]
    return audiohook("s", 1, "open", conversationId=conversation, media=media, **more)


@pytest.mark.parametrize(
    ("source", "messages", "cause"),
    [
        (twilio, [{"event": "media", "media": {"payload": "AAAA"}}], "before the message that starts"),
        (twilio, [starting(), starting()], "second call"),
        (twilio, [starting(tracks=["outbound"])], "inbound track"),
        (twilio, [starting(mediaFormat={"encoding": "OPUS"})], "OPUS"),
        (twilio, [starting(), {"event": "media", "media": {"payload": "4711!"}}], "base64"),
        (twilio, [starting(), b"\0\0"], "binary"),
        (asterisk, ["MEDIA_START channel_id:1 format:opus"], "opus"),
        (asterisk, [b"\0\0"], "before the message that starts"),
        (freeswitch, [{"mixType": "mixed"}], "caller's alone"),
        (freeswitch, [{"rate": "fast"}], "hertz"),
        (genesys, [opening(["internal"])], "external"),
        (genesys, [opening(["external"]), audiohook("s", 3, "ping")], "sequence"),
        (stream, [{"channels": 2}], "one channel"),
        (stream, [{"encoding": "mp3"}], "s16le"),
        (stream, [{}, {"event": "enroll", "speaker": "4711"}], "claim or stop"),
    ],
)
def test_what_cannot_be_scored_is_named_without_what_was_said(source, messages, cause):
    with pytest.raises(InputError, match=cause) as error:
        NotingHost().hear(source.source, messages)
    assert "4711" not in str(error.value)


@pytest.mark.parametrize(
    ("source", "start", "format"),
    [
        (
            twilio,
            {"event": "start", "start": {"call_control_id": "v3:a", "media_format": {"encoding": "PCMA"}}},
            "alaw",
        ),
        (twilio, starting(mediaFormat={"encoding": "audio/x-L16", "sampleRate": 16000}), "s16le16000"),
        (twilio, {"event": "websocket:connected", "content-type": "audio/l16;rate=24000"}, "s16le24000"),
        (asterisk, "MEDIA_START channel_id:1 format:slin16", "s16le16000"),
        (freeswitch, {"metadata": {"rate": "16k"}}, "s16le16000"),
    ],
)
def test_the_start_message_sets_the_format(source, start, format):
    media = {"event": "media", "media": {"payload": "AAAA"}}
    ((encoding, rate),) = (
        NotingHost().hear(source.source, [start, media if "'start'" in str(start) else b"ab"]).lines[0].formats
    )
    assert f"{encoding}{rate}".removesuffix("8000") == format


def test_freeswitch_needs_no_metadata_and_can_take_it_from_the_url():
    (line,) = NotingHost().hear(freeswitch.source, [b"ab", '{"speaker": "late"}'], "/?uuid=u1&speaker=ann").lines
    assert (line.id, line.speaker, line.audio) == ("u1", "ann", b"ab")


@pytest.mark.parametrize("url", ["wss://sv.example.com/twilio", "wss://sv.example.com:443/twilio/"])
def test_twilios_signature_is_that_of_its_own_sdk(url):
    options = TwilioOptions(auth_token="testtoken", public_url=url)
    for signature, good in (
        ("dir7U8tzuz/Wbie4BpoaGtoIM8k=", True),
        ("dir7U8tzuz/Wbie4BpoaGtoIM8K=", False),
        ("", False),
    ):
        assert (options.refusal(Handshake(PEER, "/", {"x-twilio-signature": signature})) is None) == good


@pytest.mark.parametrize(
    ("change", "age", "cause"),
    [
        ({}, 5, None),
        ({}, 60, "expired"),
        ({"host": "proxy"}, 5, "wrong"),
        ({"audiohook-session-id": NOBODY}, 5, "wrong"),
        ({"signature-input": 'sig1=("x-api-key");created=1641013200'}, 5, "does not cover"),
        ({"signature-input": ""}, 5, "not signed"),
    ],
)
def test_genesyss_published_signature_holds_only_as_it_was_made(change, age, cause):
    key = "SGVsbG8sIEkgYW0gdGhlIEFQSSBrZXkh"
    ids = {
        "audiohook-organization-id": platforms.ORGANIZATION,
        "audiohook-session-id": "30b0e395-84d3-4570-ac13-9a62d8f514c0",
        "audiohook-correlation-id": "e160e428-53e2-487c-977d-96989bf5c99d",
        "x-api-key": key,
    }
    names = " ".join(map(json.dumps, ["@request-target", "@authority", *ids]))
    parameters = (
        f'keyid="{key}";nonce="VGhpc0lzQVVuaXF1ZU5vbmNl";alg="hmac-sha256";created=1641013200;expires=3282026430'
    )
    headers = {"host": "audiohook.example.com", "signature-input": f"sig1=({names});{parameters}"}
    headers["signature"] = "sig1=:NZBwyBHRRyRoeLqy1IzOa9VYBuI8TgMFt2GRDkDuJh4=:"
    secret = base64.b64decode("TXlTdXBlclNlY3JldEtleVRlbGxOby0xITJAMyM0JDU=")
    found = fault(Handshake(PEER, "/api/v1/voicebiometrics/ws", ids | headers | change), secret, 1641013200 + age)
    assert found is None if cause is None else cause in found


def test_genesys_gets_the_external_channel_and_a_numbered_answer_to_each_message():
    script = platforms.genesys("c", np.zeros(160), "ann")
    host = NotingHost().hear(genesys.source, script.opening + script.packets + script.closing)
    assert [(m["type"], m["seq"], m["clientseq"]) for m in host.sent] == [
        ("opened", 1, 1),
        ("pong", 2, 2),
        ("closed", 3, 3),
    ]
    assert host.sent[0]["parameters"]["media"][0]["channels"] == ["external"]


def test_genesyss_probe_is_no_call_and_a_number_claims_only_when_asked():
    probe = [opening(["external"], conversation=NOBODY), b"", audiohook("s", 2, "close")]
    host = NotingHost().hear(genesys.source, probe)
    assert (host.lines, [message["type"] for message in host.sent]) == ([], ["opened", "closed"])
    call = [opening(["external"], participant={"ani": "tel:+15550100"})]
    speakers = [NotingHost().hear(genesys.source, call, claim_number=asked).lines[0].speaker for asked in (False, True)]
    assert speakers == [None, "+15550100"]


@pytest.mark.parametrize(("name", "source"), [("twilio", twilio), ("genesys", genesys), ("jambonz", freeswitch)])
def test_the_agents_side_is_handed_over_apart_from_the_callers(name, source):
    caller, agent = np.full(480, 1000), np.full(480, -3000)
    scripts = [platforms.SCRIPTS[name]("c", *sides) for sides in ([caller, "", agent], [caller, ""], [agent, ""])]
    both, alone, other = (NotingHost().hear(source.source, s.opening + s.packets).lines[0] for s in scripts)
    assert (both.audio, both.agent, alone.agent) == (alone.audio, other.audio, b"")
