"""A service that only notes what a parser asks of it."""

import json
from dataclasses import dataclass, field

from streamsv.plugin import Address, Leg
from streamsv.plugin.dialect import Handshake

PEER = Address("127.0.0.1", 4000)


@dataclass
class NotedLine:
    id: str
    audio: bytes = b""
    agent: bytes = b""
    formats: set = field(default_factory=set)
    speaker: str | None = None
    ended: str | None = None
    doubted: bool = False

    def feed(self, data, format):
        self.audio += data
        self.formats |= {(format.encoding, format.rate)} if data else set()

    def feed_agent(self, data, format):
        self.agent += data

    def claim(self, metadata):
        self.speaker = metadata.get("speaker") or None

    def doubt(self):
        self.doubted = True

    def close(self, reason="hangup", detail=None):
        self.ended = reason


class NotingHost:
    max_calls = 10

    def __init__(self):
        self.lines, self.sent, self.closed = [], [], False

    def admits(self, peer):
        return peer.startswith("127.")

    def open(self, call_id, on_end, on_event=None):
        self.lines.append(NotedLine(call_id))
        return self.lines[-1]

    def send(self, text):
        self.sent.append(json.loads(text))

    def close(self, error=None):
        self.closed = True

    def hear(self, source, messages, target="/", **options):
        kind = source.dialect
        dialect = kind(Leg(self, self.close), self, Handshake(PEER, target, {}), kind.Options(**options))
        for message in messages:
            message = json.dumps(message) if isinstance(message, dict) else message
            dialect.text(message.encode()) if isinstance(message, str) else dialect.binary(message)
        return self
