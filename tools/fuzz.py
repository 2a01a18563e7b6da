"""Fuzz one plugin's parser with atheris: `pip install '.[fuzz]'`.

usage: python tools/fuzz.py PLUGIN [SECONDS]      (600 by default)

An input is a series of messages. Any exception but InputError, an input that takes 5 s, or 1 GB of memory stops the
run, and leaves the input in the current folder.
"""

import base64
import logging
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import atheris
import msgspec
import numpy as np

from tests.support import platforms

PACKAGES = [f"streamsv_{path.name.replace('-', '_')}" for path in (Path(__file__).parents[1] / "plugins").iterdir()]
with atheris.instrument_imports(include=[*PACKAGES, "streamsv"], exclude=["streamsv.verify", "streamsv.features"]):
    import streamsv_audiosocket.protocol as audiosocket
    from streamsv.bus.messages import claim_in
    from streamsv.plugin import Address, InputError, Leg
    from streamsv.plugin.dialect import Handshake
    from streamsv_rtp.protocol import RtpOptions, Senders
    from streamsv_siprec.recorder import Link, Recorder
    from streamsv_siprec.recording import SiprecOptions
    from streamsv_siprec.sip import Framer

    DIALECTS = {name: import_module(name).source for name in PACKAGES}

BETWEEN = b"\xf0\x0f"
PEER = Address("127.0.0.1", 4000)
SECRETS = {"genesys": {"secret": "c2VjcmV0"}, "twilio": {"auth_token": "a", "public_url": "wss://a.example/t"}}


class Void:
    """The service, a line, a socket and the media ports, all keeping nothing."""

    max_calls = 4

    def admits(self, peer: str) -> bool:
        return True

    def open(self, *_: object) -> "Void":
        return self

    def feed(self, data: bytes, format: object) -> None:
        assert isinstance(data, bytes)

    def claim(self, metadata: dict[str, Any]) -> None:
        claim_in(metadata)

    def close(self, *texts: object) -> None:
        msgspec.json.encode(texts)

    send = doubt = close
    feed_agent = feed


class Ports:
    def __init__(self) -> None:
        self.receivers: dict[int, Callable[[bytes, Any], None]] = {}

    def open(self, receive: Callable[[bytes, Any], None]) -> int:
        self.receivers[port := max(self.receivers, default=0) + 2] = receive
        return port

    def drain(self, port: int) -> None:
        assert port in self.receivers

    def close(self, port: int) -> None:
        del self.receivers[port]


def fuzz_audiosocket(messages: list[bytes]) -> None:
    parser = audiosocket.Parser()
    with suppress(InputError):
        for message in messages:
            list(parser.receive(message))
        parser.finish()


def fuzz_dialect(name: str, messages: list[bytes]) -> None:
    """The first message is the request; each other's first byte says whether it is text."""
    target, *lines = messages[0].decode(errors="replace").split("\n")
    handshake = Handshake(PEER, target, {key: value for key, _, value in (line.partition(": ") for line in lines)})
    kind = DIALECTS[f"streamsv_{name.replace('-', '_')}"].dialect
    for options in (kind.Options(token="token"), kind.Options(**SECRETS.get(name, {}))):
        options.refusal(handshake)
    dialect = kind(Leg(Void(), print), Void(), handshake, options)
    for message in messages[1:]:
        try:
            (dialect.text if message[:1] == b"t" else dialect.binary)(message[1:])
        except InputError as error:
            dialect.leg.end("protocol_error", str(error))
            dialect.part(str(error))
    dialect.closing()


def fuzz_rtp(messages: list[bytes]) -> None:
    senders = Senders(Void(), RtpOptions())
    for message in messages:
        senders.receive(message, PEER) if message else senders.tend()


def fuzz_siprec(messages: list[bytes]) -> None:
    def answered(response: bytes) -> None:
        nonlocal tag
        tag = response.partition(b"\r\nTo: ")[2].partition(b"\r\n")[0].rpartition(b"tag=")[2] or tag

    ports, framer, tag = Ports(), Framer(), b""
    recorder = Recorder(Void(), SiprecOptions(claim_number=True), ports)
    for message in messages:
        with suppress(InputError):
            if not message:
                recorder.tend()
            elif message[0] >= 0x80:
                for receive in list(ports.receivers.values()):
                    receive(message, PEER)
            else:
                for whole in framer.receive(message[1:]) if message[0] % 2 else [message[1:]]:
                    recorder.receive(whole.replace(b"=TAG", b"=" + tag[:20]), Link(PEER.host, PEER, "udp", answered))


def seeds(name: str) -> list[list[bytes]]:
    samples = np.arange(1920, dtype=np.int16)
    packets = [packet[:40] for packet in platforms.rtp_packets(samples)]
    if name == "audiosocket":
        return [[platforms.frame(1, bytes(16)), platforms.frame(0x10, bytes(160)), platforms.frame(3, b"5"), bytes(3)]]
    if name == "rtp":
        return [[*packets, b"", *(p[:40] for p in platforms.rtp_packets(samples, 8)), platforms.rtcp_bye(8)]]
    if name == "siprec":
        sip, offer, metadata = platforms.sip, platforms.offer, platforms.METADATA
        invite = sip("INVITE", "c", 1, "", offer(4000, 4002), metadata, "Session-Expires: 90", "Supported: timer")
        hold = sip("INVITE", "c", 2, "TAG", offer(4000, 0, direction="inactive"))
        update = sip("UPDATE", "c", 3, "TAG", "", metadata.replace("complete", "partial").replace("0100", "0101"))
        later = [sip("ACK", "c", 1, "TAG"), hold, update, sip("BYE", "c", 4, "TAG")]
        return [[way + invite, *packets, b"", *(way + message for message in later)] for way in (b"0", b"1")]
    covered = '"@request-target" "@authority" "audiohook-organization-id" "audiohook-correlation-id" "x-api-key"'
    headers = [f"authorization: Basic {base64.b64encode(b'a:token').decode()}", "origin: http://a", "x-api-key: k"]
    headers += [f'signature-input: sig1=({covered});keyid="k";created=1', "audiohook-correlation-id: c"]
    scripts = [script("call", samples, "ann", samples) for script in platforms.SCRIPTS.values()]
    return [
        ["\n".join([script.target, *headers]).encode()]
        + [
            b"t" + m.encode() if isinstance(m, str) else b"b" + m
            for m in script.opening + script.packets[:3] + script.closing
        ]
        for script in scripts
        if script.source == name
    ]


def main(name: str, seconds: str = "600") -> None:
    logging.disable()
    others = {"audiosocket": fuzz_audiosocket, "rtp": fuzz_rtp, "siprec": fuzz_siprec}
    target = others.get(name, partial(fuzz_dialect, name))

    def one(data: bytes) -> None:
        target(data.split(BETWEEN))

    with tempfile.TemporaryDirectory() as corpus:
        for n, messages in enumerate(seeds(name)):
            Path(corpus, str(n)).write_bytes(BETWEEN.join(messages))
        limits = [f"-max_total_time={seconds}", "-timeout=5", "-rss_limit_mb=1024", "-max_len=8192", "-verbosity=0"]
        atheris.Setup([name, corpus, *limits, f"-artifact_prefix={name}-", "-print_final_stats=1"], one)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
