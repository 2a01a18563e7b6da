"""A plain WebSocket as a source of calls, for browsers and everything else."""

from streamsv.plugin.websocket import WebSocketSource
from streamsv_stream.protocol import PlainStream

source = WebSocketSource(PlainStream)
