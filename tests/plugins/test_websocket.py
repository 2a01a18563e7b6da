"""Who may open a WebSocket, and what ends one, with another library as the client."""

import json
import socket
import ssl
import uuid
from contextlib import ExitStack, suppress

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from streamsv.plugin import Address
from streamsv.plugin.dialect import Handshake, TokenOptions
from tests.plugins.fakes import PEER
from tests.support.peers import certificate
from tests.support.servers import LOOPBACK
from tests.support.speech import speech


def dial(port, target="/", scheme="ws", **options):
    return connect(f"{scheme}://{LOOPBACK}:{port}{target}", proxy=None, **options)


@pytest.mark.parametrize(
    ("target", "headers", "admitted"),
    [
        ("/a/s3cret/", {}, True),
        ("/?token=s3cret", {"origin": "https://elsewhere.example"}, True),
        ("/", {"authorization": "Bearer s3cret"}, True),
        ("/", {"authorization": "basic dXNlcjpzM2NyZXQ="}, True),
        ("/", {"x-telnyx-streaming-auth-token": "s3cret"}, True),
        ("/s3cre", {"authorization": "Basic é", "x-api-key": "S3CRET"}, False),
        ("/", {}, False),
    ],
)
def test_a_token_is_found_wherever_a_platform_can_put_it(target, headers, admitted):
    assert (TokenOptions(token="s3cret").refusal(Handshake(PEER, target, headers)) is None) == admitted


@pytest.mark.parametrize(
    ("peer", "origin", "host", "admitted"),
    [
        (LOOPBACK, "http://localhost:3000", LOOPBACK, True),
        (LOOPBACK, "https://elsewhere.example", LOOPBACK, False),
        (LOOPBACK, "http://rebound.example", "rebound.example", False),
        (LOOPBACK, "null", LOOPBACK, False),
        ("192.0.2.7", "http://sv.example", "sv.example:9000", True),
        ("192.0.2.7", "http://elsewhere.example", "sv.example:9000", False),
    ],
)
def test_with_no_token_another_sites_page_is_refused(peer, origin, host, admitted):
    handshake = Handshake(Address(peer, 1), "/", {"origin": origin, "host": host})
    assert (TokenOptions().refusal(handshake) is None) == admitted


def test_tls_and_a_token_guard_a_source_and_events_are_withheld(serve, bus, tmp_path, monkeypatch):
    files = certificate(tmp_path)
    for name, value in {"TLS_CERTIFICATE": files[0], "TLS_KEY": files[1], "STREAM_TOKEN": "s3cret"}.items():
        monkeypatch.setenv(f"STREAMSV_{name}", str(value))
    service = serve("--source", f"stream={LOOPBACK}:0")
    port, tls = service.ports["stream"], ssl.create_default_context(cafile=files[0])
    with socket.create_connection((LOOPBACK, port)) as plain:
        plain.sendall(b"GET /s3cret HTTP/1.1\r\n\r\n")
    with pytest.raises(InvalidStatus, match="403"):
        dial(port, "/s3cret-not", "wss", ssl=tls)
    with dial(port, "/s3cret?speaker=linda&call_id=c1", "wss", ssl=tls, subprotocols=["media"]) as line:
        line.send(speech("linda").tobytes())
        line.send('{"event": "stop"}')
        assert (line.subprotocol, [json.loads(m)["event"] for m in line]) == ("media", ["started"])
    assert bus.decisions("c1") == ["accept"]
    assert "s3cret" not in service.log.read_text()


def test_a_stream_that_asks_gets_its_events_to_the_end(exchange):
    with dial(exchange.ports["stream"]) as line:
        line.send(json.dumps({"rate": 16_000}))
        line.send(json.dumps({"event": "claim", "speaker": "linda", "claim_id": "7"}))
        line.send(speech("linda")[:56_000].repeat(2).tobytes())
        line.send('{"event": "stop"}')
        events = [json.loads(message) for message in line]
    assert [event["event"] for event in events] == ["started", "handset", "decision", "end"]
    assert (events[2]["decision"], events[2]["claim_id"], events[2]["call"]) == ("accept", "7", events[0]["call"])


@pytest.mark.parametrize("message", ["{", bytes(2**20 + 1), [bytes(600_000)] * 2], ids=["json", "frame", "fragments"])
def test_a_bad_or_huge_message_ends_its_call_as_an_error(exchange, message):
    call = uuid.uuid4()
    with dial(exchange.ports["stream"]) as line:
        line.send(json.dumps({"call_id": str(call), "speaker": "linda"}))
        line.recv()
        with suppress(ConnectionClosed):
            line.send(message)
        assert exchange.bus.decisions(call) == ["error"]
    assert exchange.bus.first(call, "end")["reason"] == "protocol_error"


def test_a_stranger_cannot_take_a_calls_id(exchange):
    port, start = exchange.ports["stream"], json.dumps({"call_id": "taken", "speaker": "linda"})
    with dial(port) as line, dial(port) as stranger:
        line.send(start)
        line.recv()
        stranger.send(start)
        with pytest.raises(ConnectionClosed, match="in use"):
            stranger.recv()
        line.send(speech("linda").tobytes())
    assert exchange.bus.decisions("taken") == ["accept"]


def test_connections_beyond_the_limit_are_closed_at_once(serve, monkeypatch):
    monkeypatch.setenv("STREAMSV_MAX_CALLS", "1")
    service = serve("--source", f"stream={LOOPBACK}:0")
    with ExitStack() as stack:
        for _ in range(260):
            stack.enter_context(socket.create_connection((LOOPBACK, service.ports["stream"])))
        service.logged("too many connections")
