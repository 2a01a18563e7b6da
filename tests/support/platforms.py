"""What each platform sends for a call, written from its documents. The tests, the fuzzer and the load all speak it."""

import base64
import json
import struct
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from streamsv.audio import g711

PACKET = 160
"""Samples: 20 ms."""
ORGANIZATION = "d7934305-0972-4844-938e-9060eef73d05"
Message = str | bytes


def encoded(samples: np.ndarray, table: np.ndarray = g711.MU_LAW) -> bytes:
    """As the nearest G.711 codes."""
    codes = table.argsort(kind="stable").astype(np.uint8)
    values = table[codes].astype(float)
    return codes[np.searchsorted((values[1:] + values[:-1]) / 2, samples)].tobytes()


def cut(data: bytes, size: int) -> Iterator[bytes]:
    return (data[at : at + size] for at in range(0, len(data), size))


def frame(kind: int, payload: bytes = b"") -> bytes:
    """AudioSocket's."""
    return bytes([kind]) + len(payload).to_bytes(2, "big") + payload


def rtp(sequence: int, timestamp: int, payload: bytes, kind: int = 0, ssrc: int = 7) -> bytes:
    return struct.pack("!BBHII", 0x80, kind, sequence % 2**16, timestamp % 2**32, ssrc) + payload


def rtp_packets(samples: np.ndarray, ssrc: int = 7, first: int = 65_500) -> list[bytes]:
    """Both counters wrap round early on."""
    payloads = enumerate(cut(encoded(samples), PACKET))
    return [rtp(first + n, (n - 50) * PACKET, payload, 0, ssrc) for n, payload in payloads]


def rtcp_bye(ssrc: int = 7) -> bytes:
    return struct.pack("!BBHI", 0x80, 201, 1, ssrc) + struct.pack("!BBHI", 0x81, 203, 1, ssrc)


def websocket_request(target: str = "/", **headers: str) -> bytes:
    usual = {"Host": "127.0.0.1", "Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    usual["Sec-WebSocket-Key"] = base64.b64encode(bytes(16)).decode()
    lines = "".join(f"{name}: {value}\r\n" for name, value in (usual | headers).items())
    return f"GET {target} HTTP/1.1\r\n{lines}\r\n".encode()


def websocket_frame(message: Message, first: int | None = None) -> bytes:
    """A client's, so masked. `first` replaces the byte with the opcode."""
    data, mask = message.encode() if isinstance(message, str) else message, b"\x17\x2a\x91\xc4"
    size = len(data)
    length = (
        bytes([128 + size])
        if size < 126
        else b"\xfe" + size.to_bytes(2)
        if size < 2**16
        else b"\xff" + size.to_bytes(8)
    )
    masked = (int.from_bytes(data) ^ int.from_bytes((mask * (size // 4 + 1))[:size])).to_bytes(size)
    return bytes([(0x81 if isinstance(message, str) else 0x82) if first is None else first]) + length + mask + masked


WEBSOCKET_CLOSE = websocket_frame(b"\x03\xe8", 0x88)


@dataclass
class Script:
    """A call's WebSocket messages."""

    source: str
    opening: list[Message]
    packets: list[Message]
    closing: list[Message] = field(default_factory=list)
    target: str = "/"


def _linear(samples: np.ndarray) -> list[Message]:
    return list(cut(samples.astype("<i2").tobytes(), 2 * PACKET))


def _media(audio: bytes, track: str = "inbound", size: int = PACKET, **envelope: str) -> list[Message]:
    return [
        json.dumps(
            {"event": "media", "sequenceNumber": str(n + 1)}
            | {"media": {"track": track, "chunk": str(n), "timestamp": str(20 * n), "payload": payload}, **envelope},
            separators=(",", ":"),
        )
        for n, payload in enumerate((base64.b64encode(piece).decode() for piece in cut(audio, size)), 1)
    ]


def twilio(call: str, samples: np.ndarray, speaker: str, agent: np.ndarray | None = None) -> Script:
    stream, stated = {"streamSid": "MZ" + 32 * "5"}, {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}
    tracks = ["inbound"] if agent is None else ["inbound", "outbound"]
    start = {"callSid": call, "tracks": tracks, "customParameters": {"speaker": speaker}, "mediaFormat": stated}
    packets = _media(encoded(samples), **stream)
    if agent is not None:
        packets = [m for pair in zip(_media(encoded(agent), "outbound", **stream), packets, strict=True) for m in pair]
    opening = [{"event": "connected", "protocol": "Call"}, {"event": "start", "start": start | stream} | stream]
    closing = [{"event": "dtmf", "dtmf": {"digit": "5"}}, {"event": "stop", "stop": {"callSid": call}}]
    return Script("twilio", [*map(json.dumps, opening)], packets, [*map(json.dumps, closing)])


def telnyx(call: str, samples: np.ndarray, speaker: str, agent: np.ndarray | None = None) -> Script:
    stated = {"encoding": "L16", "sample_rate": 8000, "channels": 1}
    start = {"call_control_id": call, "media_format": stated, "custom_parameters": {"speaker": speaker}}
    packets = _media(samples.astype(">i2").tobytes(), size=2 * PACKET)
    packets[0:-1:5], packets[1::5] = packets[1::5], packets[0:-1:5]
    return Script("twilio", [json.dumps({"event": "start", "start": start})], packets)


def plivo(call: str, samples: np.ndarray, speaker: str, agent: np.ndarray | None = None) -> Script:
    start = {"callId": call, "tracks": ["inbound"], "mediaFormat": {"encoding": "audio/x-l16", "sampleRate": 8000}}
    opening = {"event": "start", "sequenceNumber": 0, "start": start, "extra_headers": f"{{X-PH-speaker: {speaker}}}"}
    return Script("twilio", [json.dumps(opening)], _media(samples.astype("<i2").tobytes(), size=2 * PACKET))


def vonage(call: str, samples: np.ndarray, speaker: str, agent: np.ndarray | None = None) -> Script:
    first = {"event": "websocket:connected", "content-type": "audio/l16;rate=8000", "call_id": call, "speaker": speaker}
    return Script("twilio", [json.dumps(first)], _linear(samples), ['{"event": "websocket:dtmf", "digit": "5"}'])


def asterisk(call: str, samples: np.ndarray, speaker: str, agent: np.ndarray | None = None) -> Script:
    start = f"MEDIA_START connection_id:sv channel:WebSocket/sv/0x7f channel_id:{call} format:ulaw ptime:20"
    packets: list[Message] = list(cut(encoded(samples), PACKET))
    return Script("asterisk-ws", [start], packets, [f"DTMF_END digit:5 channel_id:{call}"], f"/media?speaker={speaker}")


def asterisk_json(call: str, samples: np.ndarray, speaker: str, agent: np.ndarray | None = None) -> Script:
    variables = {"STREAMSV_CALL_ID": call, "STREAMSV_SPEAKER": speaker}
    start = {"event": "MEDIA_START", "channel_id": "1.5", "format": "slin", "channel_variables": variables}
    return Script("asterisk-ws", [json.dumps(start)], _linear(samples))


def freeswitch(call: str, samples: np.ndarray, speaker: str, agent: np.ndarray | None = None) -> Script:
    start = {"call_id": call, "speaker": speaker, "rate": 8000}
    return Script("freeswitch", [json.dumps(start)], _linear(samples), ["goodbye"])


def jambonz(call: str, samples: np.ndarray, speaker: str, agent: np.ndarray | None = None) -> Script:
    start = {"callSid": call, "sampleRate": 8000, "mixType": "mono" if agent is None else "stereo", "speaker": speaker}
    return Script("freeswitch", [json.dumps(start)], _linear(samples if agent is None else np.c_[samples, agent]))


def audiohook(session: str, seq: int, kind: str, **parameters: object) -> str:
    envelope = {"version": "2", "id": session, "type": kind, "seq": seq, "serverseq": 0, "position": "PT0S"}
    return json.dumps(envelope | {"parameters": parameters})


def genesys(call: str, samples: np.ndarray, speaker: str, agent: np.ndarray | None = None) -> Script:
    offers = [["internal"], ["external"]] + ([] if agent is None else [["internal", "external"]])
    media = [{"type": "audio", "format": "PCMU", "channels": channels, "rate": 8000} for channels in offers]
    session, about = str(uuid.uuid4()), {"organizationId": ORGANIZATION, "conversationId": call}
    opening = audiohook(session, 1, "open", **about, media=media, inputVariables={"speaker": speaker})
    audio = encoded(samples if agent is None else np.c_[agent, samples].ravel())
    closing: list[Message] = [audiohook(session, 2, "ping"), audiohook(session, 3, "close", reason="end")]
    return Script("genesys", [opening], list(cut(audio, PACKET)), closing)


def stream(call: str, samples: np.ndarray, speaker: str, agent: np.ndarray | None = None) -> Script:
    start = {"event": "start", "call_id": call, "speaker": speaker}
    return Script("stream", [json.dumps(start)], _linear(samples), ['{"event": "stop"}'])


SCRIPTS = {
    script.__name__: script
    for script in (twilio, telnyx, plivo, vonage, asterisk, asterisk_json, freeswitch, jambonz, genesys, stream)
}

METADATA = """<recording xmlns="urn:ietf:params:xml:ns:recording:1"><datamode>complete</datamode>
<participant participant_id="p1"><nameID aor="sip:+15550100@carrier.example"/></participant>
<participant participant_id="p2"><nameID aor="sip:agent7@centre.example"/></participant>
<stream stream_id="s1"><label>1</label></stream><stream stream_id="s2"><label>2</label></stream>
<participantstreamassoc participant_id="p1"><send>s2</send><recv>s1</recv></participantstreamassoc>
<participantstreamassoc participant_id="p2"><send>s1</send><recv>s2</recv></participantstreamassoc>
</recording>"""
"""The caller sends the second stream."""


def offer(*ports: int, direction: str = "sendonly") -> str:
    lines = ["v=0", "o=src 1 1 IN IP4 127.0.0.1", "s=-", "c=IN IP4 127.0.0.1", "t=0 0"]
    for label, port in enumerate(ports, 1):
        lines += [f"m=audio {port} RTP/AVP 18 0 101", "a=rtpmap:101 telephone-event/8000", f"a={direction}"]
        lines += [f"a=label:{label}"]
    return "\r\n".join([*lines, ""])


def sip(method: str, call: str, number: int, tag: str = "", sdp: str = "", metadata: str = "", *more: str) -> bytes:
    """`tag` is the recorder's."""
    parts = [("application/sdp", sdp), ("application/rs-metadata+xml", metadata)]
    body = "".join(f"--b\r\nContent-Type: {kind}\r\n\r\n{text}\r\n" for kind, text in parts if text)
    body += "--b--\r\n" * bool(body)
    lines = [f"{method} sip:srs@127.0.0.1 SIP/2.0", f"Via: SIP/2.0/UDP 127.0.0.1;branch=z9hG4bK{number}{method}"]
    lines += [
        "From: <sip:src@127.0.0.1>;tag=src",
        f"To: <sip:srs@127.0.0.1>{tag and ';tag=' + tag}",
        f"Call-ID: {call}",
    ]
    lines += [f"CSeq: {number} {method}", "Contact: <sip:src@127.0.0.1>;+sip.src", "Require: siprec", *more]
    lines += ["Content-Type: multipart/mixed;boundary=b"] * bool(body) + [f"Content-Length: {len(body.encode())}"]
    return "\r\n".join([*lines, "", body]).encode()
