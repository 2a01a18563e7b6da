"""Every plugin, through real sockets: the same speech gets the same score, and a broken peer harms no other call."""

import random
import re
import socket
import time
import uuid
from contextlib import suppress
from functools import partial
from importlib.metadata import entry_points

import numpy as np
import pytest

from streamsv.audio import g711
from streamsv.verify.scorer import Scorer
from tests.support import platforms
from tests.support.peers import Dialler
from tests.support.platforms import METADATA, SCRIPTS, cut, frame, offer, rtp_packets, sip, websocket_frame
from tests.support.servers import LOOPBACK
from tests.support.speech import speech, verdicts

CALLER = g711.MU_LAW[np.frombuffer(platforms.encoded(speech("linda")[:96_000]), np.uint8)]
AGENT = speech("john", "enrol")[: len(CALLER)]


def connect(port):
    connection = socket.create_connection((LOOPBACK, port), timeout=90)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def dribble(connection, data):
    """The start byte by byte, and the rest in pieces of any size."""
    rng, at = random.Random(0), 0
    while at < len(data):
        size = 1 if at < 200 else rng.randint(1, 3000)
        connection.sendall(data[at : at + size])
        at += size
        time.sleep(0.0005)


def udp():
    endpoint = socket.socket(type=socket.SOCK_DGRAM)
    endpoint.bind((LOOPBACK, 0))
    endpoint.settimeout(90)
    return endpoint


def send_all(endpoint, packets, port):
    for packet in packets:
        endpoint.sendto(packet, (LOOPBACK, port))
        time.sleep(0.001)


def disordered(packets):
    """Some swapped, some twice."""
    packets[3:-1:7], packets[4::7] = packets[4::7], packets[3:-1:7]
    return [copy for n, packet in enumerate(packets) for copy in [packet] * (1 + (n % 11 == 0))]


def finish(connection):
    connection.shutdown(socket.SHUT_WR)
    while connection.recv(4096):
        pass


def claim(exchange, call):
    """Returns once the service has it: it answers a bad one, sent after, on another call."""
    exchange.bus.request(call, "claim", {"speaker": "linda"})
    exchange.bus.request((marker := Dialler(exchange.ports["audiosocket"])).id, "claim", b"?")
    exchange.bus.first(marker.id, "decision")
    marker.hang_up()


def over_audiosocket(exchange, interrupt):
    claim(exchange, call := uuid.uuid4())
    frames = [frame(0x10, piece) for piece in cut(CALLER.astype("<i2").tobytes(), 321)]
    with connect(exchange.ports["audiosocket"]) as connection:
        dribble(connection, frame(0x01, call.bytes) + b"".join(frames[:20]))
        interrupt()
        dribble(connection, b"".join(frames[20:]))
        finish(connection)
    return call


def over_websocket(name, exchange, interrupt):
    script = SCRIPTS[name](call := str(uuid.uuid4()), CALLER, "linda", AGENT)
    packets = script.packets
    if isinstance(packets[0], bytes):
        packets = list(cut(b"".join(packets), 333))
    first, *others = script.opening
    fragments = websocket_frame(first[:9], 0x01) + websocket_frame(b"?", 0x89) + websocket_frame(first[9:], 0x80)
    with connect(exchange.ports[script.source]) as connection:
        dribble(connection, platforms.websocket_request(script.target))
        assert connection.recv(4096).startswith(b"HTTP/1.1 101")
        dribble(connection, fragments + b"".join(map(websocket_frame, others + packets[:20])))
        interrupt()
        dribble(connection, b"".join(map(websocket_frame, packets[20:] + script.closing)) + platforms.WEBSOCKET_CLOSE)
        while connection.recv(4096):
            pass
    return call


def over_rtp(exchange, interrupt):
    packets, port = disordered(rtp_packets(CALLER)), exchange.ports["rtp"]
    with udp() as sender:
        claim(exchange, call := f"{LOOPBACK}%3A{sender.getsockname()[1]}")
        send_all(sender, packets[:20], port)
        interrupt()
        send_all(sender, [*packets[20:], platforms.rtcp_bye()], port)
    return call


def over_siprec(transport, exchange, interrupt):
    def ask(request):
        signalling.send(request) if transport == "udp" else dribble(signalling, request)
        return signalling.recv(9000).decode()

    call, port, packets = uuid.uuid4().hex, exchange.ports["siprec"], disordered(rtp_packets(CALLER))
    with udp() as agent, udp() as caller, udp() if transport == "udp" else connect(port) as signalling:
        if transport == "udp":
            signalling.connect((LOOPBACK, port))
        sdp = offer(agent.getsockname()[1], caller.getsockname()[1])
        answer = ask(sip("INVITE", call, 1, "", sdp, METADATA, "X-Speaker: linda"))
        tag, ports = re.search(r"To: .*tag=(\w+)", answer)[1], [*map(int, re.findall(r"m=audio (\d+)", answer))]
        signalling.send(sip("ACK", call, 1, tag))
        send_all(agent, rtp_packets(AGENT)[:200], ports[0])
        send_all(caller, packets[:20], ports[1])
        send_all(agent, rtp_packets(AGENT)[20:200], ports[1])
        interrupt()
        send_all(caller, packets[20:], ports[1])
        assert ask(sip("BYE", call, 2, tag)).startswith("SIP/2.0 200")
    return call


WAYS = {
    "audiosocket": ("audiosocket", over_audiosocket),
    "rtp": ("rtp", over_rtp),
    **{f"siprec-{transport}": ("siprec", partial(over_siprec, transport)) for transport in ("udp", "tcp")},
    **{name: (script("", CALLER[:0], "").source, partial(over_websocket, name)) for name, script in SCRIPTS.items()},
}


def break_in(port):
    noise, greeting = random.Random(1).randbytes(3000), platforms.websocket_request()
    with udp() as stranger:
        send_all(stranger, [noise, b"", b"\x80", b"INVITE x SIP/2.0\r\n\r\n"], port)
    huge = greeting + b"\x82\xff" + (2**40).to_bytes(8)
    for garbage in (b"", noise, greeting + noise, greeting + websocket_frame("[" * 99_999), huge):
        with suppress(ConnectionError), connect(port) as connection:
            connection.sendall(garbage)


def test_every_installed_source_is_tried():
    assert {source for source, _ in WAYS.values()} == entry_points(group="streamsv.sources").names


@pytest.mark.parametrize("way", WAYS)
def test_the_caller_alone_is_scored_as_by_the_engine_itself(way, exchange, engine, model, voiceprints):
    source, place = WAYS[way]
    call = place(exchange, partial(break_in, exchange.ports[source]))
    site = Scorer(model, engine.policy, {"claimed": voiceprints["linda"], "cori": voiceprints["cori"]})
    (expected,) = verdicts(engine, site, voiceprints["linda"], CALLER)
    assert exchange.bus.decisions(call) == ["accept"]
    assert exchange.bus.first(call, "decision")["score"] == pytest.approx(expected.score, abs=0.001)
    assert exchange.bus.first(call, "end")["reason"] == "hangup"


def test_a_claim_made_between_two_streams_from_one_address_belongs_to_the_second(exchange):
    bus, port = exchange.bus, exchange.ports["rtp"]
    with udp() as sender:
        call = f"{LOOPBACK}%3A{sender.getsockname()[1]}"
        send_all(sender, rtp_packets(CALLER, ssrc=1), port)
        time.sleep(3)
        claim(exchange, call)
        send_all(sender, rtp_packets(AGENT, ssrc=2), port)
    assert bus.first(call, "decision")["decision"] == "reject"
    assert bus.first(call, "end")["decision"] is None
