"""Programs that we did not write, and a plugin that is not ours."""

import re
import socket
import subprocess
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.peers import Dialler
from tests.support.platforms import METADATA, encoded, offer, rtcp_bye, rtp_packets, sip
from tests.support.servers import LOOPBACK, free_port, program
from tests.support.speech import saved, speech


@pytest.mark.parametrize("codec", ["pcm_mulaw", "pcm_alaw", "pcm_s16be", "pcm_s16be -ar 44100"])
def test_ffmpegs_rtp(exchange, tmp_path, codec):
    port, file = free_port(), saved(tmp_path / "call.wav", speech("linda"))
    exchange.bus.request(call := f"{LOOPBACK}%3A{port}", "claim", {"speaker": "linda"})
    url = f"rtp://{LOOPBACK}:{exchange.ports['rtp']}?localaddr={LOOPBACK}&localrtpport={port}&rtcpport={free_port()}"
    command = [
        program("ffmpeg"),
        "-v",
        "error",
        "-readrate",
        "12",
        "-i",
        file,
        "-c:a",
        *codec.split(),
        "-f",
        "rtp",
        url,
    ]
    subprocess.run(command, check=True, capture_output=True)
    assert exchange.bus.first(call, "decision")["decision"] == "accept"


@pytest.mark.parametrize("transport", ["u1", "t1"])
def test_sipp_records_a_call(exchange, tmp_path, transport):
    """SIPp streams on the first media line only."""

    def send(message):
        text = re.sub(r"Content-Length: \d+", "Content-Length: [len]", message.decode()).replace("\r", "")
        text = re.sub("Via: .*", "Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]", text)
        return f"<send><![CDATA[\n{text.replace(';tag=TAG', '[peer_tag_param]')}]]></send>"

    (tmp_path / "call.ulaw").write_bytes(encoded(speech("linda")))
    metadata, call = METADATA.replace(">1<", ">0<").replace(">2<", ">1<"), f"sipp-{transport}"
    steps = [
        send(sip("INVITE", "[call_id]", 1, "", offer("[rtpstream_audio_port]", 9), metadata, "X-Speaker: linda")),
        '<recv response="200"/>',
        send(sip("ACK", "[call_id]", 1, "TAG")),
        '<nop><action><exec rtp_stream="call.ulaw,1,0"/></action></nop><pause milliseconds="6000"/>',
        send(sip("BYE", "[call_id]", 2, "TAG")),
        '<recv response="200"/>',
    ]
    (tmp_path / "siprec.xml").write_text('<?xml version="1.0"?>\n<scenario>\n' + "\n".join(steps) + "\n</scenario>")
    local = f"-i {LOOPBACK} -p {free_port()} -bind_local -mi {LOOPBACK} -ci {LOOPBACK} -t {transport} -cid_str {call}"
    command = f"{LOOPBACK}:{exchange.ports['siprec']} -sf siprec.xml {local} -m 1 -nostdin -timeout 60s"
    subprocess.run([program("sipp"), *command.split()], cwd=tmp_path, check=True, capture_output=True)
    assert exchange.bus.decisions(call) == ["accept"]


def test_the_guides_plugin_works_as_a_package_of_its_own(serve, bus, tmp_path, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs/plugins.md").read_text()
    (tmp_path / "pyproject.toml").write_text(re.search(r"```toml\n(\[project\].*?)```", guide, re.DOTALL)[1])
    (tmp_path / "pbx_source.py").write_text(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1])
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--target"]
    subprocess.run([*install, tmp_path / "site", tmp_path], check=True, capture_output=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    with socket.create_connection((LOOPBACK, serve("--source", f"pbx={LOOPBACK}:0").ports["pbx"])) as line:
        line.sendall(b'{"id": "c1", "speaker": "linda"}\n' + encoded(speech("linda")))
    assert bus.decisions("c1") == ["accept"]


def test_an_enrolment_that_comes_after_an_rtp_call_does_not_enrol_the_next_caller(exchange):
    def call(voice, ssrc):
        for packet in rtp_packets(speech(voice, "enrol")[:96_000], ssrc):
            sender.sendto(packet, (LOOPBACK, exchange.ports["rtp"]))
            time.sleep(0.002)

    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.bind((LOOPBACK, 0))
        address = f"{LOOPBACK}%3A{sender.getsockname()[1]}"
        call("cori", ssrc=1)
        sender.sendto(rtcp_bye(1), (LOOPBACK, exchange.ports["rtp"]))
        exchange.bus.first(address, "end")
        exchange.bus.request(address, "enroll", {"speaker": "the first caller"})
        exchange.bus.request(marker := str(uuid.uuid4()), "claim", b"?")
        with closing(Dialler(exchange.service.port, marker).socket):
            exchange.bus.first(marker, "decision")  # So the enrolment has arrived.
        call("john", ssrc=2)
    assert exchange.bus.first(address, "decision")["reason"] == "interrupted"
    assert exchange.service.http("GET", "/v1/speakers/the%20first%20caller")[0] == 404
