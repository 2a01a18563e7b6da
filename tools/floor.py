"""Processor time for each packet: each plugin with nothing behind it, beside the barest server of its kind.

usage: python tools/floor.py

500 calls send a packet every 20 ms from another core. The bare servers, on uvloop, only unframe each payload.
"""

import asyncio
import multiprocessing
import os
import socket
import time
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

import msgspec
import numpy as np
import picows
import uvloop
from crowd import pin
from load import dial, packets_of, play

from streamsv.cli.tables import print_table
from streamsv.plugin import Address
from streamsv.service.calls import TICK_SECONDS
from streamsv.service.sources import SourceHost
from streamsv.settings import Settings
from tests.support.servers import LOOPBACK, free_port

N_CALLS, SECONDS = 500, 4
FLOORS = {
    "audiosocket": "TCP",
    "rtp": "UDP",
    "siprec": "UDP",
    "twilio": "WebSocket, JSON",
    **dict.fromkeys(["asterisk-ws", "freeswitch", "genesys", "stream"], "WebSocket, binary"),
}
_SPOKEN_BY = {"TCP": "audiosocket", "UDP": "rtp", "WebSocket, JSON": "twilio", "WebSocket, binary": "stream"}


class Void:
    """Stands in for the call manager and its lines, and counts the audio."""

    def __init__(self) -> None:
        self.n_bytes = 0
        self.readers: list[Callable[[], None]] = []
        self.every_tick = self.readers.append

    def open(self, *_: object) -> "Void":
        return self

    def feed(self, data: bytes, format: object = None) -> None:
        self.n_bytes += len(data)

    def claim(self, *_: object) -> None:
        pass

    close = doubt = feed_agent = claim


class _Media(msgspec.Struct):
    payload: bytes = b""


class _Message(msgspec.Struct):
    media: _Media | None = None


async def _bare(kind: str, port: int, void: Void) -> object:
    class Frames(asyncio.Protocol):
        rest = b""

        def data_received(self, data: bytes) -> None:
            data = self.rest + data
            while len(data) >= (end := 3 + int.from_bytes(data[1:3])):
                void.feed(data[3:end])
                data = data[end:]
            self.rest = data

        def datagram_received(self, data: bytes, _: object) -> None:
            void.feed(data[12:])

    class Messages(picows.WSListener):
        def on_ws_frame(self, _: object, frame: picows.WSFrame) -> None:
            if kind.endswith("binary"):
                void.feed(frame.get_payload_as_bytes())
            elif media := decode(frame.get_payload_as_bytes()).media:
                void.feed(media.payload)

    loop, decode = asyncio.get_running_loop(), msgspec.json.Decoder(_Message).decode
    if kind == "UDP":
        transport, _ = await loop.create_datagram_endpoint(Frames, (LOOPBACK, port))
        return transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8_000_000), transport
    if kind == "TCP":
        return await loop.create_server(Frames, LOOPBACK, port, backlog=4096)
    return await picows.ws_create_server(lambda _: Messages(), LOOPBACK, port)


def _serve(name: str, port: int, pipe: Any) -> None:
    """Answers each message with its processor time and the bytes of audio so far."""

    async def answer() -> None:
        pipe.send(None)
        while True:
            await asyncio.sleep(TICK_SECONDS)
            for read in void.readers:
                read()
            if pipe.poll():
                pipe.send((pipe.recv(), time.process_time(), void.n_bytes)[1:])

    async def main() -> None:
        if name in _SPOKEN_BY:
            _server = await _bare(name, port, void)
            return await answer()
        source = entry_points(group="streamsv.sources")[name].load()
        async with SourceHost(name, source, Address(LOOPBACK, port), Settings(), None).serve(void):
            return await answer()

    void = Void()
    pin(os.getpid(), 0)
    uvloop.run(main())


def microseconds(name: str) -> float:
    ours, theirs = multiprocessing.Pipe()
    port, source = free_port(), _SPOKEN_BY.get(name, name)
    (server := multiprocessing.get_context("fork").Process(target=_serve, args=(name, port, theirs))).start()
    try:
        ours.recv()
        packets = packets_of(source, np.zeros((SECONDS + 1) * 8000, np.int16))
        lines = [dial(source, port, packets) for _ in range(N_CALLS)]
        time.sleep(0.3)
        before, _ = ours.send(None) or ours.recv()
        play([(0, lambda line=line: line) for line in lines], SECONDS)
        time.sleep(3 * TICK_SECONDS)
        after, n_bytes = ours.send(None) or ours.recv()
    finally:
        server.kill()
    n_packets = sum(len(line.sent) for line in lines)
    assert n_bytes >= 160 * n_packets, f"{name} lost audio"
    return 1e6 * (after - before) / n_packets


def report() -> None:
    pin(os.getpid(), -1)
    floors = {kind: microseconds(kind) for kind in _SPOKEN_BY}
    ours = {name: microseconds(name) for name in FLOORS}
    rows = [
        [n, f"{ours[n]:.1f}", kind, f"{floors[kind]:.1f}", f"{ours[n] / floors[kind]:.2f}"]
        for n, kind in FLOORS.items()
    ]
    print_table([["plugin", "µs a packet", "bare server", "µs a packet", "ratio"], *rows])


if __name__ == "__main__":
    report()
