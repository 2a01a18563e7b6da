"""The load generator: calls of real speech at its true pace, through any source, and a subscriber that times events."""

import gc
import json
import re
import socket
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import numpy as np
import paho.mqtt.client as mqtt

from tests.support import platforms
from tests.support.servers import LOOPBACK, eventually

PACKET_SECONDS = 0.02
SLOTS = 10
"""The calls' packets are spread over so many moments of each 20 ms."""
_SCRIPTS = {"asterisk-ws": platforms.asterisk} | platforms.SCRIPTS


def packets_of(source: str, samples: np.ndarray) -> list[bytes]:
    """As they go on the wire."""
    if source == "audiosocket":
        return [platforms.frame(0x10, piece) for piece in platforms.cut(samples.astype("<i2").tobytes(), 320)]
    if source in ("rtp", "siprec"):
        return platforms.rtp_packets(samples)
    return [platforms.websocket_frame(message) for message in _SCRIPTS[source]("", samples, "").packets]


@dataclass
class Line:
    """A call that is open, and has sent no audio yet."""

    id: str
    socket: socket.socket
    packets: Sequence[bytes]
    sent: list[float] = field(default_factory=list)
    """When each packet went."""

    def hang_up(self) -> None:
        if self.socket.type == socket.SOCK_DGRAM:
            self.socket.send(platforms.rtcp_bye())
        else:
            self.socket.shutdown(socket.SHUT_WR)


def _udp(port: int) -> socket.socket:
    endpoint = socket.socket(type=socket.SOCK_DGRAM)
    endpoint.connect((LOOPBACK, port))
    return endpoint


def dial(source: str, port: int, packets: Sequence[bytes], speaker: str = "") -> Line:
    """A WebSocket's metadata claims any `speaker`."""
    call = str(uuid.uuid4())
    if source == "rtp":
        return Line(f"{LOOPBACK}:{(endpoint := _udp(port)).getsockname()[1]}", endpoint, packets)
    if source == "siprec":
        with socket.create_connection((LOOPBACK, port)) as signalling:
            signalling.sendall(platforms.sip("INVITE", call, 1, "", platforms.offer(9, 9), platforms.METADATA))
            return Line(call, _udp(int(re.findall(rb"m=audio (\d+)", signalling.recv(9000))[1])), packets)
    connection = socket.create_connection((LOOPBACK, port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if source == "audiosocket":
        connection.sendall(platforms.frame(0x01, uuid.UUID(call).bytes))
    else:
        script = _SCRIPTS[source](call, np.zeros(0), speaker)
        connection.sendall(platforms.websocket_request(script.target))
        if not connection.recv(4096).startswith(b"HTTP/1.1 101"):
            raise ConnectionError("the WebSocket was refused")
        connection.sendall(b"".join(map(platforms.websocket_frame, script.opening)))
    return Line(call, connection, packets)


def play(arrivals: Sequence[tuple[float, Callable[[], Line]]], seconds: float) -> float:
    """Each line, asked for at its second of the run, sends every packet at its time or as soon after as can be.

    Returns the seconds that the generator fell behind at worst.
    """
    starting, slots = defaultdict(list), [[] for _ in range(SLOTS)]
    for n, (second, line_of) in enumerate(arrivals):
        starting[round(second / PACKET_SECONDS) * SLOTS + n % SLOTS].append(line_of)
    gc.freeze()  # or a search of all those packets for cycles would be a stall
    began, behind = time.monotonic(), 0.0
    for turn in range(round(seconds / PACKET_SECONDS) * SLOTS):
        due, calls = began + turn * PACKET_SECONDS / SLOTS, slots[turn % SLOTS]
        time.sleep(max(due - time.monotonic(), 0))
        for line in (line_of() for line_of in starting.pop(turn, [])):
            calls.append((line.socket.send, iter(line.packets), line.sent.append, line))
        behind = max(behind, (now := time.monotonic()) - due)
        for send, packets, note, _ in calls:
            send(next(packets))
            note(now)
        while calls and len((line := calls[0][-1]).sent) == len(line.packets):  # all are of one length
            del calls[0]
            line.hang_up()
    return behind


class Listener:
    """Every event of every call, by call and kind, with the moment when it came. Its session outlives the broker."""

    def __init__(self, port: int, kinds: Sequence[str] = ("decision", "end")) -> None:
        self.events: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
        self._client = client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, uuid.uuid4().hex, clean_session=False)
        subscribed: list[bool] = []
        client.on_message, client.on_subscribe = self._note, lambda *_: subscribed.append(True)
        client.reconnect_delay_set(1, 1)
        client.connect(LOOPBACK, port)
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.subscribe([(f"streamsv/v1/+/+/{kind}", 1) for kind in kinds])
        client.loop_start()
        eventually(lambda: subscribed, "the subscription")

    def request(self, call: str, speaker: str, kind: str = "claim", qos: int = 1) -> mqtt.MQTTMessageInfo:
        return self._client.publish(f"streamsv/v1/calls/{quote(call)}/{kind}", json.dumps({"speaker": speaker}), qos)

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _note(self, _: object, __: object, message: mqtt.MQTTMessage) -> None:
        event = json.loads(message.payload) | {"came": time.monotonic()}
        self.events[event.get("call") or event["worker"], message.topic.rpartition("/")[2]].append(event)
